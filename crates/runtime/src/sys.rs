//! The system calls that no safe wrapper offers. All of the crate's `unsafe` is here.
#![expect(unsafe_code, reason = "the kernel's edge")]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::NixPath;
use nix::unistd::{ForkResult, Pid};
use tokio::io::unix::AsyncFd;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Owns the descriptor that the kernel has just created and returned.
pub(crate) fn new_descriptor(result: impl Into<i64>) -> io::Result<OwnedFd> {
    let raw = RawFd::try_from(checked(result)?).map_err(io::Error::other)?;
    // SAFETY: callers pass only a descriptor that is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(raw) })
}

/// Hands a descriptor to the reactor.
pub(crate) fn watch(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    crate::protocol::set_nonblocking(&fd)?;
    // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register(fd) }?)
}

/// Runs `child` in a copy of this process, which keeps only the standard descriptors and those in `keep`.
///
/// Only the spawner, its descendants and the maker of a nest call this. They never start a thread.
pub(crate) fn fork(keep: &[BorrowedFd], child: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: the process is single-threaded, so the child inherits no lock that another thread holds.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            close_all_but(keep);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            // SAFETY: leaving without unwinding is what keeps the owners of the closed descriptors from running.
            unsafe { libc::_exit(i32::from(outcome.is_err())) }
        }
    }
}

/// Closes every descriptor above the standard three that isn't in `keep`. Their owners must never run again.
pub(crate) fn close_all_but(keep: &[BorrowedFd]) {
    let mut kept: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd().unsigned_abs()).chain([u32::MAX]).collect();
    kept.sort_unstable();
    let mut first = 3;
    for next in kept {
        if first < next {
            // SAFETY: takes no pointers, and the caller has given these descriptors up.
            unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        }
        first = first.max(next.saturating_add(1));
    }
}

/// Makes the kernel reap this process's children, or stops it from doing so.
pub(crate) fn reap_automatically(on: bool) {
    // SAFETY: installs no handler of ours.
    unsafe { libc::signal(libc::SIGCHLD, if on { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Ignored and blocked signals survive `execve`, and a container must not inherit ours.
pub(crate) fn reset_signals() {
    let default_action = [0_u64; 4];
    for signal in 1..=64 {
        // SAFETY: zeros are the kernel's `struct sigaction` for the default action. The C library's own wrapper
        // refuses the two signals that it reserves, although its `posix_spawn` leaves them ignored.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0_usize, size_of::<u64>()) };
    }
    let _ = nix::sys::signal::SigSet::empty().thread_set_mask();
}

/// Sends any signal, real-time ones too.
pub(crate) fn kill(pid: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: takes no pointers.
    checked(unsafe { libc::kill(pid.as_raw(), signal) }).map(drop)
}

/// Reaps a child that has ended, if there is one, and gives its code as a shell would.
pub(crate) fn reap() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call. nix's wrapper would lose the status of a real-time signal.
    let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
    let code = if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
    (pid > 0).then_some((Pid::from_raw(pid), code))
}

/// A bind mount of `path` and the mounts below it, which is attached nowhere yet.
pub(crate) fn copy_mounts(path: &Path) -> io::Result<OwnedFd> {
    const OPEN_TREE_CLONE: libc::c_int = 1;
    let flags = OPEN_TREE_CLONE | libc::O_CLOEXEC | libc::AT_RECURSIVE;
    // SAFETY: the path is a C string that outlives the call.
    let open = |path: &CStr| unsafe { libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags) };
    new_descriptor(path.with_nix_path(open)?)
}

/// Attaches what [`copy_mounts`] made.
pub(crate) fn attach_mounts(tree: BorrowedFd, place: &Path) -> io::Result<()> {
    const FROM_DESCRIPTOR: libc::c_int = 4;
    // SAFETY: both paths are C strings that outlive the call.
    let attach = |place: &CStr| unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            tree.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_FDCWD,
            place.as_ptr(),
            FROM_DESCRIPTOR,
        )
    };
    checked(place.with_nix_path(attach)?).map(drop)
}

/// Opens `path` through a read-only mount that is attached nowhere, so that nobody can make it writable again.
pub(crate) fn read_only_view(path: &Path) -> io::Result<OwnedFd> {
    const MOUNT_ATTR_RDONLY: u64 = 1;
    let tree = copy_mounts(path)?;
    let attributes = [MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (fd, size) = (tree.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: `attributes` has the layout of `struct mount_attr`, and its size is passed.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), libc::AT_EMPTY_PATH, attributes.as_ptr(), size)
    })?;
    Ok(tree)
}

/// Whether the kernel has `mount_setattr`, the newest call that containers need.
pub(crate) fn has_mount_setattr() -> bool {
    // SAFETY: with a size of zero the kernel refuses the call before it reads any pointer.
    let result = checked(unsafe { libc::syscall(libc::SYS_mount_setattr, -1, 0usize, 0, 0usize, 0usize) });
    !result.is_err_and(|error| error.raw_os_error() == Some(libc::ENOSYS))
}

/// Whether this process could hand the capability on.
pub(crate) fn may_grant(capability: usize) -> bool {
    // SAFETY: takes no pointers.
    unsafe { libc::prctl(libc::PR_CAPBSET_READ, capability, 0, 0, 0) == 1 }
}

/// Keeps this process and its descendants from ever gaining the capability.
pub(crate) fn give_up(capability: usize) -> io::Result<()> {
    // SAFETY: takes no pointers.
    let give_up = || checked(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }).map(drop);
    if may_grant(capability) { give_up() } else { Ok(()) }
}

/// Replaces the session keyring with a new, empty one.
pub(crate) fn leave_session_keyring() -> io::Result<()> {
    // SAFETY: a null name asks for a keyring without one.
    match checked(unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, 0_usize) }) {
        // The kernel has no keyrings, or a filter keeps them from us and from all our descendants.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Installs a filter. Unlike seccompiler's loader, this leaves no_new_privs alone.
pub(crate) fn load_seccomp(program: &[seccompiler::sock_filter], flags: libc::c_ulong) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel only reads `len` of them.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) })
        .map(drop)
}

/// Loads an eBPF program and makes it the cgroup's device filter.
pub(crate) fn attach_device_filter(cgroup: BorrowedFd, program: &[[u8; 8]]) -> io::Result<()> {
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        instructions: u64,
        licence: u64,
    }
    const PROG_LOAD: libc::c_int = 5;
    const PROG_ATTACH: libc::c_int = 8;
    const TYPE_CGROUP_DEVICE: u32 = 15;
    const ATTACH_CGROUP_DEVICE: RawFd = 6;
    const ALLOW_MULTI: RawFd = 2;
    let load = Load {
        kind: TYPE_CGROUP_DEVICE,
        length: u32::try_from(program.len()).map_err(io::Error::other)?,
        instructions: program.as_ptr() as u64,
        licence: c"Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: `load` is a prefix of `union bpf_attr`, its size is passed, and what it points to outlives the call.
    let loaded =
        new_descriptor(unsafe { libc::syscall(libc::SYS_bpf, PROG_LOAD, &raw const load, size_of::<Load>()) })?;
    let attach = [cgroup.as_raw_fd(), loaded.as_raw_fd(), ATTACH_CGROUP_DEVICE, ALLOW_MULTI];
    // SAFETY: as above.
    checked(unsafe { libc::syscall(libc::SYS_bpf, PROG_ATTACH, attach.as_ptr(), size_of_val(&attach)) }).map(drop)
}

/// Opens the process's side of a terminal, given ours.
pub(crate) fn terminal_peer(terminal: BorrowedFd) -> io::Result<OwnedFd> {
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: this request takes flags, not a pointer.
    new_descriptor(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGPTPEER, flags) })
}

pub(crate) fn resize_terminal(terminal: BorrowedFd, columns: u16, rows: u16) -> io::Result<()> {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one `winsize`, which outlives the call.
    checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) }).map(drop)
}
