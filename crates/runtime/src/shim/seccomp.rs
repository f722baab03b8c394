//! The default system call filter.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use crate::error::Result;

/// The newest call that was judged for the list below. Later ones, and the x32 range, appear not to exist.
const NEWEST_CALL: u32 = 466;

/// Calls that are refused, unless the container holds the capability beside them.
const REFUSED: &[(&str, &[libc::c_long])] = &[
    (
        "",
        &[
            libc::SYS_add_key,
            libc::SYS_io_uring_enter,
            libc::SYS_io_uring_register,
            libc::SYS_io_uring_setup,
            libc::SYS_kexec_load,
            libc::SYS_keyctl,
            libc::SYS_migrate_pages,
            libc::SYS_move_pages,
            libc::SYS_request_key,
            libc::SYS_swapoff,
            libc::SYS_swapon,
            libc::SYS_userfaultfd,
            libc::SYS_vmsplice,
        ],
    ),
    (
        "SYS_ADMIN",
        &[
            libc::SYS_bpf,
            libc::SYS_fanotify_init,
            libc::SYS_fsconfig,
            libc::SYS_fsmount,
            libc::SYS_fsopen,
            libc::SYS_fspick,
            libc::SYS_mount,
            libc::SYS_mount_setattr,
            libc::SYS_move_mount,
            libc::SYS_open_tree,
            libc::SYS_perf_event_open,
            libc::SYS_pivot_root,
            libc::SYS_quotactl,
            libc::SYS_setdomainname,
            libc::SYS_sethostname,
            libc::SYS_setns,
            libc::SYS_umount2,
            libc::SYS_unshare,
        ],
    ),
    ("DAC_READ_SEARCH", &[libc::SYS_open_by_handle_at]),
    ("SYS_BOOT", &[libc::SYS_reboot]),
    ("SYS_MODULE", &[libc::SYS_delete_module, libc::SYS_finit_module, libc::SYS_init_module]),
    ("SYS_PACCT", &[libc::SYS_acct]),
    ("SYS_PTRACE", &[libc::SYS_kcmp, libc::SYS_pidfd_getfd, libc::SYS_process_madvise]),
    ("SYS_TIME", &[libc::SYS_clock_settime, libc::SYS_settimeofday]),
    ("SYS_TTY_CONFIG", &[libc::SYS_vhangup]),
    ("SYSLOG", &[libc::SYS_syslog]),
];

/// The programs to load for a container with these capabilities. There are two because a filter has one answer.
pub(super) fn filters(capabilities: &[&str]) -> Result<Vec<BpfProgram>> {
    let refused = REFUSED.iter().filter(|(unless, _)| !capabilities.contains(unless));
    let mut rules: BTreeMap<_, _> = refused.flat_map(|(_, calls)| *calls).map(|call| (*call, Vec::new())).collect();
    let first_argument =
        |test, value| SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value)?]);
    // No network namespace confines this family of sockets.
    rules.insert(libc::SYS_socket, vec![first_argument(SeccompCmpOp::Eq, libc::AF_VSOCK.unsigned_abs().into())?]);
    let admin = capabilities.contains(&"SYS_ADMIN");
    if !admin {
        // Every other kind of namespace takes SYS_ADMIN, or this one first.
        let flag = libc::CLONE_NEWUSER.unsigned_abs().into();
        rules.insert(libc::SYS_clone, vec![first_argument(SeccompCmpOp::MaskedEq(flag), flag)?]);
    }
    let refusal = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok(vec![filter.try_into()?, absent_calls(admin)])
}

/// Answers ENOSYS, which makes a C library fall back to an older call. `clone3` hides its flags from filters, so it
/// gets that too. seccompiler can't express a range.
fn absent_calls(allow_clone3: bool) -> BpfProgram {
    const CLONE3: u32 = 435;
    let (load_number, if_above, if_equal, answer) = (0x20, 0x25, 0x15, 0x06);
    let step = |code, k, jt| sock_filter { code, jt, jf: 0, k };
    vec![
        step(load_number, 0, 0),
        step(if_above, NEWEST_CALL, 2),
        step(if_equal, CLONE3, u8::from(!allow_clone3)),
        step(answer, libc::SECCOMP_RET_ALLOW, 0),
        step(answer, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.unsigned_abs(), 0),
    ]
}

#[cfg(test)]
mod tests {
    use nix::sched::{CloneFlags, unshare};

    /// A filter binds only the thread that loads it, and unsharing nothing needs no privilege.
    #[test]
    fn a_capability_unlocks_its_calls() {
        for (capabilities, expected) in [(&[][..], Err(nix::Error::EPERM)), (&["SYS_ADMIN"], Ok(()))] {
            let filtered = std::thread::spawn(move || {
                nix::sys::prctl::set_no_new_privs().unwrap();
                super::filters(capabilities)
                    .unwrap()
                    .iter()
                    .for_each(|filter| crate::sys::load_seccomp(filter).unwrap());
                std::thread::spawn(|| unshare(CloneFlags::empty())).join().unwrap()
            });
            assert_eq!(filtered.join().unwrap(), expected);
        }
    }
}
