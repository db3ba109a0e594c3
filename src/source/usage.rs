//! What the server and its children cost, from the kernel's accounts.

use std::fs;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

use super::Children;
use crate::clock;
use crate::gpu::Seconds;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Finer than the 10 ms ticks of procfs. Includes the children that have ended.
    pub children_cpu: Seconds,
    pub server_cpu: Option<Seconds>,
    pub process: ProcessUsage,
    next_look: Seconds,
}

/// The part that needs procfs, which is slow enough to be read only now and then.
#[derive(Clone, Debug, Default)]
pub struct ProcessUsage {
    pub resident_bytes: Option<f64>,
    pub virtual_bytes: Option<f64>,
    pub threads: Option<f64>,
    pub open_fds: Option<f64>,
    pub max_fds: Option<f64>,
    pub start_time: Option<Seconds>,
    pub children: f64,
    pub children_resident_bytes: Option<f64>,
}

const LOOK_PERIOD: Seconds = 5.0;

impl Usage {
    pub fn refresh(&mut self, children: &Children) {
        let pids = children.pids();
        self.server_cpu = cpu_seconds(std::process::id());
        // A child that is being reaped is in neither sum for a moment.
        let living: Seconds = pids.iter().filter_map(|&pid| cpu_seconds(pid)).sum();
        self.children_cpu = self.children_cpu.max(ended_children_cpu() + living);

        let now = clock::now();
        if now >= self.next_look || pids.len() as f64 != self.process.children {
            self.next_look = now + LOOK_PERIOD;
            self.process = ProcessUsage::read(&pids);
        }
    }
}

impl ProcessUsage {
    fn read(children: &[u32]) -> Self {
        static START: LazyLock<Option<Seconds>> = LazyLock::new(start_time);
        let own = Stat::read("self");
        let resident = |pid: &u32| Stat::read(&pid.to_string()).resident_bytes();
        Self {
            resident_bytes: own.resident_bytes(),
            virtual_bytes: own.field(23),
            threads: own.field(20),
            // Less the one that does the listing.
            open_fds: fs::read_dir("/proc/self/fd").ok().map(|fds| fds.count() as f64 - 1.0),
            max_fds: getrlimit(Resource::Nofile).current.map(|limit| limit as f64),
            start_time: *START,
            children: children.len() as f64,
            children_resident_bytes: children.iter().filter_map(resident).reduce(|a, b| a + b),
        }
    }
}

/// `/proc/PID/stat`.
struct Stat(String);

impl Stat {
    fn read(process: &str) -> Self {
        Self(fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default())
    }

    /// Numbered as in proc(5). The second is the name, which can hold spaces.
    fn field(&self, number: usize) -> Option<f64> {
        self.0.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
    }

    fn resident_bytes(&self) -> Option<f64> {
        Some(self.field(24)? * rustix::param::page_size() as f64)
    }
}

fn start_time() -> Option<Seconds> {
    let system = fs::read_to_string("/proc/stat").ok()?;
    let boot: f64 = system.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
    Some(boot + Stat::read("self").field(22)? / rustix::param::clock_ticks_per_second() as f64)
}

fn cpu_seconds(pid: u32) -> Option<Seconds> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes one value through a valid pointer.
    let read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    read.then(|| time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

fn ended_children_cpu() -> Seconds {
    // SAFETY: zeros are a value of this C struct, and the call writes one of them.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(usage.ru_utime) + seconds(usage.ru_stime)
}
