//! Reads facts about the host and its processes from Linux's `/proc`. A function returns `None` if
//! `/proc` does not provide the fact.

use std::time::{Duration, SystemTime};
use std::{fs, io, process};

use procfs_core::FromRead;
use procfs_core::process::Stat;

/// A claim stores only this prefix of the boot id, which is a random UUID.
const BOOT_ID_PREFIX_BYTES: usize = 13;

pub fn read_boot_id() -> Option<String> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    boot_id.get(..BOOT_ID_PREFIX_BYTES).map(str::to_owned)
}

pub fn read_boot_time() -> Option<SystemTime> {
    let statistics = fs::read_to_string("/proc/stat").ok()?;
    let seconds = statistics
        .lines()
        .find_map(|line| line.strip_prefix("btime "))?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.parse().ok()?))
}

/// Returns the inode number of this process's pid namespace. Returns `None` if `/proc` belongs to
/// another namespace, because its pids then name other processes.
pub fn read_pid_namespace() -> Option<String> {
    let pid_in_procfs = fs::read_link("/proc/self").ok()?;
    let link = fs::read_link("/proc/self/ns/pid").ok()?;
    let inode = link
        .to_str()?
        .trim_matches(|character: char| !character.is_ascii_digit());
    (pid_in_procfs.to_str()? == process::id().to_string()).then(|| inode.to_owned())
}

/// Whether `/proc` is known to be mounted without `hidepid`, and so lists every user's processes.
pub fn is_unrestricted() -> bool {
    let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
    // The last mount on a path hides the earlier ones. The kernel omits `hidepid` if it is off.
    String::from_utf8_lossy(&mounts)
        .lines()
        .rfind(|mount| mount.split(' ').nth(1) == Some("/proc"))
        .is_some_and(|mount| !mount.contains("hidepid="))
}

/// Whether process `pid` is in this process's time namespace. A time namespace shifts the start
/// times that its processes read.
pub fn is_in_same_time_namespace(pid: u32) -> bool {
    match fs::read_link("/proc/self/ns/time") {
        Ok(namespace) => fs::read_link(format!("/proc/{pid}/ns/time"))
            .is_ok_and(|other_namespace| other_namespace == namespace),
        // The kernel has no time namespaces.
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

pub struct ProcessStat {
    /// The process has exited, and its parent has not reaped it.
    pub is_zombie: bool,
    pub parent_pid: u32,
    /// In clock ticks since boot.
    pub start_time: u64,
}

pub fn read_process_stat(pid: u32) -> Option<ProcessStat> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    Some(ProcessStat {
        // `state` describes the main thread, which other threads can outlive.
        is_zombie: matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
        parent_pid: stat.ppid.try_into().ok()?,
        start_time: stat.starttime,
    })
}
