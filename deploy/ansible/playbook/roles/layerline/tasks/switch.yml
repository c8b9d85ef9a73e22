---
# Makes the host run the setup `layerline_target`, whether that is the new one or the last one.
- name: Read the setup
  ansible.builtin.slurp:
    src: /etc/layerline/{{ layerline_target }}/setup.json
  register: layerline_slurped

- name: Run the setup
  vars:
    layerline_wanted: "{{ layerline_slurped.content | b64decode | from_json }}"
  block:
    - name: Remove the units that the setup lacks
      ansible.builtin.import_tasks: drop_units.yml
      vars:
        layerline_kept_units: "{{ layerline_wanted.units }}"

    - name: Point to the setup
      ansible.builtin.file:
        src: "{{ layerline_target }}"
        dest: /etc/layerline/current
        state: link
        follow: false
      register: layerline_pointed

    - name: Install the units
      ansible.builtin.copy:
        src: /etc/layerline/{{ layerline_target }}/{{ item }}
        dest: /etc/systemd/system/{{ item }}
        remote_src: true
        mode: "0644"
      loop: "{{ layerline_wanted.units }}"
      register: layerline_installed

    - name: Start the units
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        enabled: true
        daemon_reload: "{{ layerline_is_stale }}"
        state: "{{ 'restarted' if layerline_is_stale else 'started' }}"
      vars:
        layerline_is_stale: "{{ layerline_restart or layerline_pointed is changed or layerline_installed is changed }}"
      loop: "{{ layerline_wanted.units }}"
      register: layerline_started

    - name: Wait until the units are up
      ansible.builtin.command:
        argv: ["{{ layerline_wanted.python }}", -Im, layerline.deploy.on_host, started,
               "{{ layerline_wait }}"]
        stdin: "{{ layerline_fresh | to_json }}"
      vars:
        layerline_fresh: "{{ layerline_started.results | select('changed') | map(attribute='item') | list }}"
      changed_when: false
      when: layerline_fresh | length > 0

    - name: Ask the nodes for their health
      ansible.builtin.command:
        argv: >-
          {{ [layerline_wanted.python, '-Im', 'layerline', 'health', item.probe, '--wait', '30']
             + (['--key', '/etc/layerline/current/cluster.key'] if layerline_wanted.has_key else []) }}
        expand_argument_vars: false
      loop: "{{ layerline_wanted.nodes }}"
      loop_control:
        label: "{{ item.address }}"
      changed_when: false
