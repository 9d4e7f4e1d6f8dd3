//! What the node's threads ask of the kernel's scheduler.
//!
//! Only Linux takes such requests for single threads. None needs a privilege, and a refused one
//! costs only latency, so errors are dropped. A seccomp filter may answer a request by killing the
//! process, and gives no way to ask beforehand, so under any filter the slice and the priority
//! are left alone.

pub(super) use os::{make_background, make_prompt};

#[cfg(not(target_os = "linux"))]
mod os {
    pub(in crate::transport) fn make_prompt() {}

    pub(in crate::transport) fn make_background() {}
}

#[cfg(target_os = "linux")]
mod os {
    use std::num::NonZero;

    use rustix::thread::{SecureComputingMode, secure_computing_mode};

    /// The least that Linux grants. Before 6.12 it ignores the request.
    pub(super) const SHORT_SLICE_NANOS: u64 = 100_000;

    const DEFAULT_SLICE: u64 = 0;

    /// Asking takes only `prctl`, with which the standard library has named this thread already.
    pub(super) fn is_unfiltered() -> bool {
        matches!(secure_computing_mode(), Ok(SecureComputingMode::Disabled))
    }

    /// For a thread that messages wait for. Its share of a contended core stays the same.
    pub(in crate::transport) fn make_prompt() {
        // By default each of a thread's sleeps may run 50 µs over.
        let _ = rustix::thread::set_current_timer_slack(Some(NonZero::<u64>::MIN));
        if is_unfiltered() {
            // A waking thread interrupts one with a longer slice, instead of waiting milliseconds.
            set_slice(SHORT_SLICE_NANOS);
        }
    }

    /// Leaves this thread a tenth of a contended core, so that a busy node still admits clients.
    pub(in crate::transport) fn make_background() {
        if is_unfiltered() {
            // It has inherited the slice of the I/O thread that started it.
            set_slice(DEFAULT_SLICE);
            let _ = rustix::process::nice(10);
        }
    }

    /// Keeps the niceness, and leaves alone a thread that the operator gave another policy.
    fn set_slice(nanos: u64) {
        let is_ordinary = |it: &libc::sched_attr| it.sched_policy == libc::SCHED_OTHER as u32;
        if let Some(attributes) = attributes().filter(is_ordinary) {
            let attributes = libc::sched_attr { sched_runtime: nanos, ..attributes };
            #[allow(unsafe_code)]
            // SAFETY: the kernel reads `attributes.size` bytes, which is what it wrote there.
            unsafe {
                libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
            }
        }
    }

    pub(super) fn attributes() -> Option<libc::sched_attr> {
        #[allow(unsafe_code)]
        // SAFETY: the struct holds only integers, and the kernel writes no more than its size.
        unsafe {
            let mut attributes: libc::sched_attr = std::mem::zeroed();
            let size = size_of_val(&attributes);
            let status = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0);
            (status == 0).then_some(attributes)
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::thread;

    use super::os::{SHORT_SLICE_NANOS, attributes, is_unfiltered};
    use super::*;

    fn on_new_thread<T: Send + 'static>(work: fn() -> T) -> T {
        thread::spawn(work).join().unwrap()
    }

    /// The slice and niceness that a prompt thread gets, and a background thread that it starts.
    fn hinted() -> [(u64, i32); 2] {
        make_prompt();
        let background = on_new_thread(|| {
            make_background();
            attributes().unwrap()
        });
        [attributes().unwrap(), background].map(|it| (it.sched_runtime, it.sched_nice))
    }

    #[test]
    fn a_prompt_thread_keeps_its_niceness_and_does_not_pass_its_slice_to_the_background() {
        on_new_thread(|| {
            let niceness = rustix::process::nice(1).unwrap();
            let slice = attributes().unwrap().sched_runtime;
            // Kernels that ignore the request report no slice. Containers usually have a filter.
            let expected = match is_unfiltered() {
                true => {
                    [(slice.min(SHORT_SLICE_NANOS), niceness), (slice, (niceness + 10).min(19))]
                }
                false => [(slice, niceness); 2],
            };
            assert_eq!(hinted(), expected);
        });
    }

    #[test]
    fn under_a_seccomp_filter_the_slice_and_the_priority_are_left_alone() {
        on_new_thread(|| {
            let code = (libc::BPF_RET | libc::BPF_K) as u16;
            let mut allow = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
            let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
            rustix::thread::set_no_new_privs(true).unwrap();
            let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
            #[allow(unsafe_code)]
            // SAFETY: the kernel copies the one instruction that `program` points to.
            let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
            assert_eq!(status, 0);
            let before = attributes().unwrap();
            assert_eq!(hinted(), [(before.sched_runtime, before.sched_nice); 2]);
        });
    }
}
