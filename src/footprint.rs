//! Lets go of the memory that only starting up needed.

use std::fs;
use std::ops::Range;

/// Unmaps the pages of code and constants that have been read so far. Most were needed once, for
/// relocation or initialisation; the kernel maps the rest again from its cache on their next use.
pub fn shed_startup_pages() {
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    let ranges = unchanged_files(&smaps);
    drop(smaps);
    // SAFETY: `malloc_trim` has no preconditions. Each range is a read-only mapping of a file
    // with no page of its own, so it reads the same afterwards; no library is being unloaded.
    unsafe {
        libc::malloc_trim(0);
        for range in ranges {
            libc::madvise(range.start as *mut _, range.len(), libc::MADV_DONTNEED);
        }
    }
}

/// Relocated data is read-only too, but its pages were written and so are anonymous, or swapped.
fn unchanged_files(smaps: &str) -> Vec<Range<usize>> {
    let (mut ranges, mut candidate, mut zeros) = (Vec::new(), None, 0);
    for line in smaps.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Anonymous:" | "Swap:", "0", "kB"] => zeros += 1,
            ["VmFlags:", ..] if zeros == 2 => ranges.extend(candidate.take()),
            [range, mode, _, _, _, ref path @ ..] if !range.ends_with(':') => {
                let is_file = path.first().is_some_and(|path| path.starts_with('/'));
                let is_device = path.first().is_some_and(|path| path.starts_with("/dev/"));
                let is_wanted = is_file && !is_device && matches!(mode, "r--p" | "r-xp");
                (candidate, zeros) = (parse_range(range).filter(|_| is_wanted), 0);
            }
            _ => {}
        }
    }
    ranges
}

fn parse_range(text: &str) -> Option<Range<usize>> {
    let (start, end) = text.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_read_back_from_its_file_is_shed() {
        let mapping = |range, mode, path, anonymous, swap| {
            format!(
                "{range} {mode} 0 08:01 7 {path}\nAnonymous: {anonymous} kB\nSwap: {swap} kB\n\
                 VmFlags: rd ex mr mw me sd\n"
            )
        };
        let smaps = [
            mapping("1000-2000", "r-xp", "/lib/code.so", 0, 0),
            mapping("2000-3000", "r--p", "/lib/relocated.so", 4, 0),
            mapping("3000-4000", "r--p", "/lib/swapped.so", 0, 4),
            mapping("4000-5000", "rw-p", "/lib/data.so", 0, 0),
            mapping("5000-6000", "r--p", "/dev/nvidia0", 0, 0),
            mapping("6000-7000", "r-xp", "[vdso]", 0, 0),
            mapping("7000-8000", "r--p", "", 0, 0),
            mapping("8000-9000", "r--p", "/my lib/constants.so", 0, 0),
        ];
        assert_eq!(unchanged_files(&smaps.concat()), [0x1000..0x2000, 0x8000..0x9000]);
    }
}
