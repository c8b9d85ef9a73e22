---
- name: Find the files that are not wanted
  ansible.builtin.find:
    paths: [/etc/layerline, /opt/layerline]
    file_type: any
    patterns: "{{ layerline_own_names }}"
    use_regex: true
  register: layerline_own

# The mark goes first, so that a folder which is half deleted is never taken for a whole one.
- name: Delete those files
  ansible.builtin.shell:
    cmd: |
      set -e
      for path in {{ layerline_paths | map('quote') | join(' ') }}; do
        rm -rf "$path/.finished" "$path"
      done
  vars:
    layerline_paths: "{{ layerline_own.files | map(attribute='path') | difference(layerline_kept_paths) }}"
  when: layerline_paths | length > 0
  changed_when: true
