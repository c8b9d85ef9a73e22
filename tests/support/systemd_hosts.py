"""Hosts that boot Debian with systemd and sshd, each on an overlay of its own, with no way out.

A host shares the kernel and nothing else: /sys and /proc/sys are read-only, /dev is a handful of
harmless devices, and its systemd sees only a control group that is made for it.
"""

import os
import shutil
import signal
import subprocess
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from support.network import Network, needs_namespaces
from support.processes import PATIENCE_S

ROOTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "layerline-test-hosts")
LOGIN = "pi"

_BOOT = r"""
set -eu
root=$1/root
mount -t overlay overlay -o "lowerdir=$2,upperdir=$1/disk,workdir=$1/work" "$root"
cd "$root"
mount -t proc proc proc
for part in proc/sys proc/sysrq-trigger proc/irq proc/bus; do
  if [ -e $part ]; then mount --bind -o ro $part $part; fi
done
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs dev
mount -t tmpfs -o mode=755 tmpfs run
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
ln -s pts/ptmx dev/ptmx
for device in "null c 1 3" "zero c 1 5" "full c 1 7" "random c 1 8" "urandom c 1 9" "tty c 5 0"; do
  mknod -m 666 dev/$device
done
pivot_root . mnt
cd /
umount --lazy /mnt
exec setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-sys_boot,-syslog,-audit_control \
  env -i container=other /sbin/init
"""

_FIRST_BOOT = f"""
set -eu
useradd --create-home --password '*' {LOGIN}
install -D -o {LOGIN} /etc/authorized_keys /home/{LOGIN}/.ssh/authorized_keys
echo '{LOGIN} ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/{LOGIN}
"""

_MASKED = ("fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service", "getty.target")
"""These would go looking for disks and consoles."""


def _control_groups():
    mounts = psutil.disk_partitions(all=True)
    return next((Path(mount.mountpoint) for mount in mounts if mount.fstype == "cgroup2"), None)


needs_systemd_hosts = [
    needs_namespaces,
    pytest.mark.skipif(
        not all((ROOTS / suite).is_dir() for suite in ("bookworm", "trixie")),
        reason="the hosts' root folders are missing; .ci/install-test-hosts makes them",
    ),
    pytest.mark.skipif(_control_groups() is None, reason="the hosts need cgroup2 mounted"),
]


class Board:
    def __init__(self, name, suite, link, folder):
        self.name, self.link = name, link
        self.disk = folder / "disk"
        """What it has written. Change it only before the first boot."""
        self._folder, self._root = folder, ROOTS / suite
        self._group = _control_groups() / f"layerline-{uuid.uuid4().hex[:8]}"
        self._process = None
        for part in ("disk/etc/systemd/system", "work", "root"):
            (folder / part).mkdir(parents=True)
        (self.disk / "etc/hostname").write_text(f"{name}\n")
        (self.disk / "etc/machine-id").write_text(f"{uuid.uuid4().hex}\n")
        (self.disk / "etc/resolv.conf").write_text("")
        for unit in _MASKED:
            (self.disk / "etc/systemd/system" / unit).symlink_to("/dev/null")

    def power_on(self):
        self._group.mkdir()
        enter = ("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self._group)
        network = ("nsenter", f"--net=/run/netns/{self.link.namespace}")
        apart = ("unshare", "--mount", "--uts", "--ipc", "--pid", "--cgroup", "--kill-child")
        self._process = subprocess.Popen(
            [*enter, *network, *apart, "sh", "-c", _BOOT, "boot", self._folder, self._root],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        wait_until(self._runs_systemd)
        wait_until(lambda: self.run("systemctl is-active multi-user.target || true") == "active")

    def cut_power(self):
        """Every process dies at once. Unlike on a real board, unwritten data is not lost."""
        if self._process is None:
            return
        if self._process.poll() is None:
            for init in psutil.Process(self._process.pid).children():
                init.send_signal(signal.SIGKILL)
        self._process.communicate()
        self._process = None
        wait_until(lambda: "populated 0" in (self._group / "cgroup.events").read_text())
        for group, _, _ in os.walk(self._group, topdown=False):
            Path(group).rmdir()

    def run(self, script, *, given=None):
        """As root on the host."""
        [init] = psutil.Process(self._process.pid).children()
        inside = ("nsenter", f"--target={init.pid}", "--all", "--root", "--wd")
        done = subprocess.run(
            [*inside, "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-c", script],
            input=given or b"",
            capture_output=True,
        )
        assert done.returncode == 0, (script, done.stdout, done.stderr)
        return done.stdout.decode(errors="replace").strip()

    def _runs_systemd(self):
        assert self._process.poll() is None, self._process.stderr.read()
        return [child.name() for child in psutil.Process(self._process.pid).children()] == [
            "systemd"
        ]


class Rack:
    """Boards named pi1, pi2 and so on, and a laptop that can log in to them."""

    def __init__(self, folder, suites):
        self._folder, self._suites = folder, suites
        self.private_key = folder / "id_ed25519"

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self._folder)
            network = stack.enter_context(Network())
            self.laptop_link = network.host()
            self.boards = [
                Board(f"pi{number}", suite, network.host(), self._folder / f"pi{number}")
                for number, suite in enumerate(self._suites, 1)
            ]
            keygen = ("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.private_key)
            subprocess.run(keygen, check=True)
            (self._folder / "hosts").write_text(self._names(None))
            for board in self.boards:
                (board.disk / "etc/hosts").write_text(self._names(board))
                shutil.copy(f"{self.private_key}.pub", board.disk / "etc/authorized_keys")
                stack.callback(board.cut_power)
                board.power_on()
                board.run(_FIRST_BOOT)
            known = [
                f"{board.name},{board.link.ip} {board.run('cat /etc/ssh/*ed25519_key.pub')}\n"
                for board in self.boards
            ]
            (self._folder / "known_hosts").write_text("".join(known))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def laptop(self):
        """Runs a command where the boards have names. What it leaves running ends with it."""
        names = ("sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', self._folder / "hosts")
        apart = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")
        return (*self.laptop_link.prefix, *apart, *names)

    @property
    def ssh_options(self):
        return f"-F /dev/null -o UserKnownHostsFile={self._folder / 'known_hosts'}"

    def _names(self, own):
        """As on Debian, a host's own name leads to 127.0.1.1."""
        lines = [f"{'127.0.1.1' if b is own else b.link.ip} {b.name}\n" for b in self.boards]
        return "".join(["127.0.0.1 localhost\n", *lines])


def wait_until(holds):
    """For states of another machine, which sends no signal."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := holds()):
        assert time.monotonic() < deadline, "it never came"
        time.sleep(0.25)
    return result
