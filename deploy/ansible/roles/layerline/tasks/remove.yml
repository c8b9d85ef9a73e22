---
- name: Remove the units
  ansible.builtin.import_tasks: drop_units.yml
  vars:
    layerline_kept_units: []

- name: Delete the key, the software and the slices
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: [/etc/layerline, /opt/layerline, /var/cache/layerline]

- name: Look for the folder for results
  ansible.builtin.stat:
    path: /var/lib/layerline
    follow: true
  register: layerline_results_folder

- name: Look for the initializer's results
  ansible.builtin.find:
    paths: /var/lib/layerline
    file_type: any
    hidden: true
    limit: 1
  register: layerline_results
  when: layerline_results_folder.stat.exists

- name: Delete the empty folder for results
  ansible.builtin.file:
    path: /var/lib/layerline
    state: absent
  when: layerline_results.matched | default(1) == 0

# The user's number may be given to someone else later.
- name: Keep the results in /var/lib/layerline, and hand them to root
  ansible.builtin.file:
    path: /var/lib/layerline
    owner: root
    group: root
    recurse: true
    follow: false
  when: layerline_results.matched | default(0) > 0

- name: Delete the services' user
  ansible.builtin.user:
    name: "{{ layerline_user }}"
    state: absent

- name: Delete the services' group
  ansible.builtin.group:
    name: "{{ layerline_user }}"
    state: absent

- name: Forget the host on the controller
  ansible.builtin.file:
    path: "{{ layerline_record }}"
    state: absent
  delegate_to: localhost
  become: false

- name: Say what is left
  ansible.builtin.debug:
    msg: The initializer's results are still in /var/lib/layerline on {{ inventory_hostname }}.
  when: layerline_results.matched | default(0) > 0
