//! What procfs says of a PID that NVML lists. Every function here can block.
//!
//! The driver's PID may come from another namespace than procfs's, and the same number may then be
//! an unrelated process. So a process is named only on evidence that it uses a GPU.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use super::cgroup::Placement;
use super::findings::{ProcessFacts, Vantage};

/// The kernel gives the first PID namespace a fixed inode (`PROC_PID_INIT_INO`).
const HOST_NAMESPACE: &str = "pid:[4026531836]";
const LARGEST_FILE: u64 = 64 << 10;
/// Descriptors or threads that are looked at for one process.
const MOST_ENTRIES: usize = 4096;
const MOST_USERS: usize = 4096;

pub struct Procfs {
    root: PathBuf,
    pub vantage: Vantage,
    /// The user database may be on the network, so it is asked once for each user.
    user_names: BTreeMap<u32, Option<String>>,
}

impl Procfs {
    pub fn open(root: PathBuf) -> Self {
        let namespace = fs::read_link(root.join("self/ns/pid")).unwrap_or_default();
        let status = read(&root.join("self/status")).unwrap_or_default();
        // Our PID in each namespace, from procfs's inwards.
        let pids: Vec<&str> = field(&status, "NSpid").unwrap_or("").split_whitespace().collect();
        let vantage = match pids[..] {
            _ if namespace == Path::new(HOST_NAMESPACE) => Vantage::Host,
            [_, _, ..] => Vantage::Outer,
            ["1"] => Vantage::Own,
            _ => Vantage::Shared,
        };
        Self { root, vantage, user_names: BTreeMap::new() }
    }

    pub fn describe(&mut self, pid: u32) -> Option<ProcessFacts> {
        let folder = self.root.join(pid.to_string());
        let status = read(&folder.join("status"))?;
        // A thread's id opens like a PID.
        if field(&status, "Tgid")?.parse() != Ok(pid) {
            return None;
        }
        // Another user's descriptors are closed to us, but the names of its threads are not.
        let by_other_signs = || self.vantage == Vantage::Host || has_cuda_thread(&folder);
        if !holds_gpu_device(&folder).unwrap_or_else(by_other_signs) {
            return None;
        }
        let uid = field(&status, "Uid")?.split_whitespace().next()?.parse().ok()?;
        Some(ProcessFacts {
            name: field(&status, "Name")?.to_owned(),
            uid,
            user_name: self.user_name(uid),
            placement: Placement::parse(&read(&folder.join("cgroup")).unwrap_or_default()),
        })
    }

    fn user_name(&mut self, uid: u32) -> Option<String> {
        if let Some(known) = self.user_names.get(&uid) {
            return known.clone();
        }
        // A database that fails is asked again next time.
        let name = User::from_uid(Uid::from_raw(uid)).ok()?.map(|user| user.name);
        if self.user_names.len() >= MOST_USERS {
            self.user_names.clear();
        }
        self.user_names.insert(uid, name.clone());
        name
    }
}

/// A process can give itself a name that is not UTF-8.
fn read(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

/// None if we may not look, or there is too much to look through.
fn holds_gpu_device(folder: &Path) -> Option<bool> {
    for (count, entry) in fs::read_dir(folder.join("fd")).ok()?.enumerate() {
        match fs::read_link(entry.ok()?.path()) {
            Ok(target) if is_gpu_device(&target) => return Some(true),
            Err(error) if error.kind() != ErrorKind::NotFound => return None,
            _ if count >= MOST_ENTRIES => return None,
            _ => {}
        }
    }
    Some(false)
}

/// A driver container's devices lie under its own root. `dxg` is WSL2's.
fn is_gpu_device(path: &Path) -> bool {
    let path = path.to_string_lossy();
    path.contains("/dev/nvidia") || path == "/dev/dxg"
}

/// The driver starts threads named like `cuda-EvtHandlr` and `cuda00001400006`.
fn has_cuda_thread(folder: &Path) -> bool {
    let is_the_drivers =
        |name: String| name.starts_with("cuda-EvtHandlr") || name.starts_with("cuda0");
    let threads = fs::read_dir(folder.join("task")).into_iter().flatten().flatten();
    threads
        .take(MOST_ENTRIES)
        .filter_map(|thread| read(&thread.path().join("comm")))
        .any(is_the_drivers)
}
