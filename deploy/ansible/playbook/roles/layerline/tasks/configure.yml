---
# Before the key goes there: a host that leaves the config must be cleared, however far it got.
- name: Note the setup on the controller
  ansible.builtin.lineinfile:
    path: "{{ layerline_record }}"
    line: "{{ layerline_setup }}"
    create: true
    mode: "0644"
  delegate_to: localhost
  become: false

# A setup is a folder with all that a host runs by. Nothing reads it until `current` leads there.
- name: Make the setup's folder
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    owner: root
    group: "{{ layerline_user }}"
    mode: "0750"
  loop: [/etc/layerline, "/etc/layerline/{{ layerline_setup }}"]

- name: Copy the key
  ansible.builtin.copy:
    src: "{{ layerline_cluster.key }}"
    dest: /etc/layerline/{{ layerline_setup }}/cluster.key
    owner: "{{ layerline_user }}"
    group: "{{ layerline_user }}"
    mode: "0600"
  diff: false
  when: layerline_cluster.key is not none

- name: Write the nodes' units
  ansible.builtin.template:
    src: node.service.j2
    dest: /etc/layerline/{{ layerline_setup }}/{{ item.unit }}
    mode: "0644"
  loop: "{{ layerline_nodes }}"
  loop_control:
    label: "{{ item.unit }}"

- name: Set up the initializer
  when: layerline_initializer is not none
  block:
    - name: Copy the initializer's config and arguments
      ansible.builtin.copy:
        src: "{{ layerline_files }}/{{ item }}"
        dest: /etc/layerline/{{ layerline_setup }}/{{ item }}
        owner: "{{ layerline_user }}"
        group: "{{ layerline_user }}"
        mode: "0600"
      diff: false  # A camera's URL may hold a password.
      loop: "{{ layerline_initializer.files }}"

    - name: Write the initializer's unit
      ansible.builtin.template:
        src: initializer.service.j2
        dest: /etc/layerline/{{ layerline_setup }}/layerline-initializer.service
        mode: "0644"

- name: Describe the setup
  ansible.builtin.copy:
    content: >-
      {{ {'python': layerline_venv ~ '/bin/python', 'units': layerline_units,
          'nodes': layerline_nodes, 'has_key': layerline_cluster.key is not none} | to_json }}
    dest: /etc/layerline/{{ layerline_setup }}/setup.json
    mode: "0644"
