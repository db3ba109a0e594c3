//! A procfs made of files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;

/// Has no name in any user database.
pub const UNNAMED_UID: u32 = 1_234_567;

pub struct Procfs(TempDir);

pub fn pod_uid(number: u32) -> String {
    format!("{number:08x}-1111-2222-3333-444455556666")
}

pub fn container_id(number: u32) -> String {
    format!("{number:04x}").repeat(16)
}

/// Of container `number` in pod `number`, under containerd and systemd.
pub fn pod_cgroup(number: u32) -> String {
    let (uid, id) = (pod_uid(number).replace('-', "_"), container_id(number));
    format!("0::/kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-{id}.scope\n")
}

impl Procfs {
    /// As the exporter sees it from a pod that shares its PID namespace.
    pub fn new() -> Self {
        let procfs = Self(TempDir::new().unwrap());
        procfs.write("self/status", "NSpid:\t7\n");
        procfs
    }

    pub fn of_the_host() -> Self {
        let procfs = Self::new();
        procfs.link("self/ns/pid", "pid:[4026531836]");
        procfs
    }

    pub fn flag(&self) -> String {
        format!("--path.procfs={}", self.0.path().display())
    }

    pub fn place(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.place(name), contents).unwrap();
    }

    pub fn link(&self, name: &str, target: &str) {
        symlink(target, self.place(name)).unwrap();
    }

    /// A process whose descriptors cannot be read, as another user's cannot.
    pub fn add_closed(&self, pid: u32, name: &str, uid: u32, cgroup: &str) {
        let status = format!("Name:\t{name}\nTgid:\t{pid}\nPid:\t{pid}\nUid:\t{uid}\t0\t0\t0\n");
        self.write(&format!("{pid}/cgroup"), cgroup);
        self.write(&format!("{pid}/cmdline"), "train\0--api-key=secret\0");
        self.write(&format!("{pid}/comm"), format!("{name}\n"));
        self.write(&format!("{pid}/status"), status);
    }

    /// A process that holds a GPU open.
    pub fn add(&self, pid: u32, name: &str, uid: u32, cgroup: &str) {
        self.link(&format!("{pid}/fd/9"), "/dev/nvidiactl");
        self.add_closed(pid, name, uid, cgroup);
    }

    pub fn add_unrelated(&self, pid: u32, name: &str, cgroup: &str) {
        self.link(&format!("{pid}/fd/0"), "/dev/null");
        self.add_closed(pid, name, 0, cgroup);
    }

    pub fn remove(&self, pid: u32) {
        fs::remove_dir_all(self.place(&pid.to_string())).unwrap();
    }
}
