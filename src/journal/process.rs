//! Identifies a worker's process, and determines its liveness. Outside Linux, liveness is unknown.
//!
//! A pid can be reused, so `Worker::instance` adds `BOOT_ID/PID_NAMESPACE/START_TIME`. The parameter
//! `is_local` means that only this machine can write to the journal.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::parent_id;
use std::sync::Mutex;
use std::time::SystemTime;
use std::{iter, process};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, gethostname};

use super::procfs::{self, read_boot_id, read_boot_time, read_pid_namespace, read_process_stat};
use super::user::get_login_name;
use crate::decision::Liveness;
use crate::model::Worker;

/// The kernel's fixed inode number, `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: &str = "4026531836";

pub fn describe_self() -> Worker {
    /// Without the cache, `describe_process` would take a tenth of the time of a claim and its outcome.
    static CACHE: Mutex<Option<Worker>> = Mutex::new(None);
    let pid = process::id();
    // `lock` could block forever, because a forked child may inherit the mutex in its locked state.
    let Ok(mut cache) = CACHE.try_lock() else {
        return describe_process(pid);
    };
    // A fork changes the pid. A missing `instance` is read again, because the cause may have been
    // a temporary lack of file descriptors.
    cache.take_if(|worker| worker.pid != Some(pid) || worker.instance.is_none());
    cache.get_or_insert_with(|| describe_process(pid)).clone()
}

pub fn describe_parent() -> Worker {
    let pid = parent_id();
    let mut worker = describe_process(pid);
    // Pid 1 adopts orphans and does not run their actions, so its liveness must stay unknown.
    worker.instance.take_if(|_| pid <= 1);
    worker
}

/// Returns a worker that has only a user and a host, for a claim that no single process owns.
pub fn describe_host() -> Worker {
    Worker {
        user: get_login_name(),
        host: get_host_name(),
        ..Worker::default()
    }
}

fn describe_process(pid: u32) -> Worker {
    let read_instance = || {
        let (boot_id, namespace) = (read_boot_id()?, read_pid_namespace()?);
        let start_time = read_process_stat(pid)?.start_time;
        Some(format!("{boot_id}/{namespace}/{start_time}"))
    };
    Worker {
        pid: Some(pid),
        instance: read_instance(),
        ..describe_host()
    }
}

pub fn get_liveness(worker: &Worker, is_local: bool) -> Liveness {
    match probe_instance(worker, is_local) {
        // Clones of one virtual machine share a boot id, but not their processes.
        Some(Liveness::Exited) if worker.host != get_host_name() => Liveness::Unknown,
        liveness => liveness.unwrap_or(Liveness::Unknown),
    }
}

/// Compares the worker's `instance` with the local process table. Returns `None` if the result is
/// inconclusive.
fn probe_instance(worker: &Worker, is_local: bool) -> Option<Liveness> {
    let mut instance_parts = worker.instance.as_deref()?.split('/');
    if instance_parts.next()? != read_boot_id()? {
        return has_host_restarted(worker, is_local).then_some(Liveness::Exited);
    }
    if instance_parts.next()? != read_pid_namespace()? {
        return None;
    }
    let (pid, start_time) = (worker.pid?, instance_parts.next()?.parse::<u64>().ok()?);
    let Some(stat) = read_process_stat(pid) else {
        return is_pid_unused(pid).then_some(Liveness::Exited);
    };
    match (stat.is_zombie, stat.start_time == start_time) {
        (true, _) => Some(Liveness::Exited),
        (false, true) => Some(Liveness::Alive),
        // Another process has reused the pid, unless a time namespace has shifted the start time.
        (false, false) => procfs::is_in_same_time_namespace(pid).then_some(Liveness::Exited),
    }
}

/// Whether the worker's host has restarted since the claim, which ended all of its processes.
///
/// Another boot id alone proves nothing, because gVisor and systemd-nspawn give each container its own.
pub fn has_host_restarted(worker: &Worker, is_local: bool) -> bool {
    let is_later_boot = || {
        let mut instance_parts = worker.instance.as_deref()?.split('/');
        Some(
            instance_parts.next()? != read_boot_id()?
                && instance_parts.next()? == INITIAL_PID_NAMESPACE
                && read_pid_namespace()? == INITIAL_PID_NAMESPACE
                && read_boot_time()? > worker.claimed_at?,
        )
    };
    is_local && is_later_boot() == Some(true) && worker.host == get_host_name()
}

/// Whether `/proc` lists every process that `worker` can have started.
pub fn can_list_descendants(worker: &Worker) -> bool {
    let is_in_same_namespace = || {
        let instance_prefix = format!("{}/{}/", read_boot_id()?, read_pid_namespace()?);
        Some(worker.instance.as_deref()?.starts_with(&instance_prefix))
    };
    is_in_same_namespace() == Some(true)
        && procfs::is_unrestricted()
        && worker.host == get_host_name()
}

/// Whether process `pid` is an ancestor of the calling process.
pub fn is_ancestor(pid: u32) -> bool {
    let read_parent_pid = |&child_pid: &u32| Some(read_process_stat(child_pid)?.parent_pid);
    // Pid 1 adopts every orphan, so it does not count as an ancestor.
    iter::successors(Some(parent_id()), read_parent_pid)
        .take_while(|&ancestor_pid| ancestor_pid > 1)
        .any(|ancestor_pid| ancestor_pid == pid)
}

/// Whether the process has exited, reaped or not.
pub fn has_exited(pid: u32) -> bool {
    read_process_stat(pid).map_or_else(|| is_pid_unused(pid), |stat| stat.is_zombie)
}

/// Sends the null signal, because a read of `/proc` also fails under `hidepid` or without a free
/// file descriptor.
fn is_pid_unused(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().filter(|&pid| pid > 0);
    pid.is_some_and(|pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH))
}

/// Whether `worker` ran on this host, so that its claim's time comes from this host's clock.
pub fn is_on_this_host(worker: &Worker, is_local: bool) -> bool {
    let worker_boot_id = worker
        .instance
        .as_deref()
        .and_then(|instance| instance.split('/').next());
    // Two machines that share a database may have the same host name.
    worker.host == get_host_name() && (is_local || worker_boot_id == read_boot_id().as_deref())
}

/// Returns a value that differs between calls, and between a parent and its forked child. The value
/// is not cryptographically secure.
pub fn generate_nonce() -> u64 {
    RandomState::new().hash_one((process::id(), SystemTime::now()))
}

fn get_host_name() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into()
}
