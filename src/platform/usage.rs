//! What the server and its children cost, from the kernel's accounts.

use procfs::process::Stat;
use procfs::{FromRead, WithCurrentSystemInfo};
use rustix::process::{Resource, getrlimit};

use crate::model::{Seconds, Usage};
use crate::platform::logging;

#[derive(Default)]
pub struct UsageMeter {
    children_cpu: Seconds,
}

impl UsageMeter {
    pub fn read(&mut self, children: &[u32]) -> Usage {
        let stat = |pid: &u32| Stat::from_file(format!("/proc/{pid}/stat")).ok();
        let resident_bytes = |stat: &Stat| stat.rss_bytes().get() as f64;
        let seconds = |ticks: f64| ticks / procfs::ticks_per_second() as f64;
        let own = Stat::from_file("/proc/self/stat").ok();
        let own = own.as_ref();

        let ended = own.map_or(0.0, |own| seconds((own.cutime + own.cstime) as f64));
        let living: Seconds = children.iter().filter_map(|&pid| cpu_seconds(pid)).sum();
        // A child that is being reaped is in neither sum for a moment.
        self.children_cpu = self.children_cpu.max(ended + living);
        let child_bytes = children.iter().filter_map(stat).map(|stat| resident_bytes(&stat));
        let boot = procfs::boot_time_secs().ok();
        Usage {
            server_cpu: cpu_seconds(std::process::id()),
            resident_bytes: own.map(resident_bytes),
            virtual_bytes: own.map(|own| own.vsize as f64),
            threads: own.map(|own| own.num_threads as f64),
            // Less the one that does the listing.
            open_fds: std::fs::read_dir("/proc/self/fd").ok().map(|fds| fds.count() as f64 - 1.0),
            max_fds: getrlimit(Resource::Nofile).current.map(|limit| limit as f64),
            start_time: own
                .zip(boot)
                .map(|(own, boot)| boot as f64 + seconds(own.starttime as f64)),
            children: children.len() as f64,
            children_cpu: self.children_cpu,
            children_resident_bytes: child_bytes.reduce(|a, b| a + b),
            dropped_log_lines: logging::dropped_lines(),
        }
    }
}

/// Finer than the 10 ms ticks of procfs.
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
