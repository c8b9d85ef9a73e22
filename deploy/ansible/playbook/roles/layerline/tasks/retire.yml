---
- name: See what the host runs
  ansible.builtin.stat:
    path: /etc/layerline/current
  register: layerline_running
  ignore_unreachable: true  # A board often leaves a cluster because it is dead.

- name: Say that the host was not cleared
  ansible.builtin.debug:
    msg: >-
      {{ inventory_hostname }} has left the cluster, but cannot be reached and may still hold the
      key. The next run tries again, unless you delete {{ layerline_record }}.
  when: layerline_running is unreachable

# Another setup means another cluster's host by now, or one of ours under a new name.
- name: Clear the host, unless it has been set up again since
  when: layerline_running is reachable
  vars:
    layerline_is_ours: >-
      {{ not layerline_running.stat.exists
         or layerline_running.stat.lnk_target in lookup('ansible.builtin.file', layerline_record).split() }}
  block:
    - name: Remove Layerline
      ansible.builtin.include_tasks: remove.yml
      when: layerline_is_ours

    - name: Forget the name on the controller
      ansible.builtin.file:
        path: "{{ layerline_record }}"
        state: absent
      delegate_to: localhost
      become: false
