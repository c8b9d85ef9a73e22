---
- name: Check every host, and install beside what runs there
  hosts: layerline_hosts
  become: true
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Prepare the host
      ansible.builtin.import_role:
        name: layerline

- name: Switch over, one host at a time
  hosts: layerline_hosts
  become: true
  gather_facts: false
  any_errors_fatal: true
  serial: 1
  tasks:
    - name: Activate what was prepared
      ansible.builtin.include_role:
        name: layerline
        tasks_from: activate
      when: not ansible_check_mode

- name: Clear the hosts that the cluster no longer has
  hosts: layerline_retired
  become: true
  gather_facts: false
  tasks:
    - name: Retire the host
      ansible.builtin.import_role:
        name: layerline
        tasks_from: retire
