//! State that a forked child must not share with its parent.

use std::process;

use once_cell::race::OnceBox;

/// Holds a separate `T` for each process. A forked child never accesses its parent's `T`, in which
/// another thread may have held a lock during the fork. For the same reason, this type is
/// lock-free.
pub struct PerProcess<T> {
    pid: u32,
    value: T,
    child: OnceBox<Self>,
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self {
            pid: process::id(),
            value: T::default(),
            child: OnceBox::new(),
        }
    }
}

impl<T: Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        // Only the last node of the chain can belong to this process. An earlier node with the same
        // pid belongs to an ancestor that has exited.
        match self.child.get() {
            None if self.pid == process::id() => &self.value,
            _ => self.child.get_or_init(Box::default).get(),
        }
    }
}
