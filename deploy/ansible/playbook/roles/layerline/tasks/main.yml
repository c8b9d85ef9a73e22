---
- name: Check the host
  ansible.builtin.import_tasks: preflight.yml

- name: Install the software
  ansible.builtin.import_tasks: install.yml
  when: not ansible_check_mode

- name: Write the setup
  ansible.builtin.import_tasks: configure.yml
  when: not ansible_check_mode

- name: Tell whether the host would be switched
  ansible.builtin.stat:
    path: /etc/layerline/proven
  register: layerline_checked
  changed_when: layerline_checked.stat.lnk_target | default('') != layerline_setup
  when: ansible_check_mode
