---
- name: Clear the hosts that the config does not name
  hosts: layerline_retired
  become: true
  gather_facts: false
  tasks:
    - name: Retire the host
      ansible.builtin.import_role:
        name: layerline
        tasks_from: retire

- name: Clear the cluster's hosts
  hosts: layerline_hosts
  become: true
  gather_facts: false
  tasks:
    - name: Remove Layerline
      ansible.builtin.import_role:
        name: layerline
        tasks_from: remove
