//! The default system call filter.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};
use syscalls::Sysno;

use crate::error::Result;

/// The newest call that was judged for the list below. Later ones, and the x32 range, appear not to exist.
const NEWEST_CALL: u32 = 466;

/// No network namespace confines these, and the second opens the kernel's ciphers to every user.
const REFUSED_SOCKETS: [libc::c_int; 2] = [libc::AF_VSOCK, libc::AF_ALG];
/// Plain and 32-bit Linux, each also with an old version number, and the question for the present one. The others turn
/// off protections of the address space.
const PERSONALITIES: [u64; 5] = [0, 0x8, 0x2_0000, 0x2_0008, 0xffff_ffff];

/// Calls that are refused, unless the container holds one of the capabilities beside them.
const REFUSED: &[(&[&str], &[libc::c_long])] = &[
    (
        &[],
        &[
            libc::SYS_add_key,
            libc::SYS_io_uring_enter,
            libc::SYS_io_uring_register,
            libc::SYS_io_uring_setup,
            Sysno::kexec_file_load as libc::c_long,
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
        &["SYS_ADMIN"],
        &[
            libc::SYS_fanotify_init,
            libc::SYS_fsconfig,
            libc::SYS_fsmount,
            libc::SYS_fsopen,
            libc::SYS_fspick,
            libc::SYS_mount,
            libc::SYS_mount_setattr,
            libc::SYS_move_mount,
            libc::SYS_open_tree,
            libc::SYS_pivot_root,
            libc::SYS_quotactl,
            libc::SYS_quotactl_fd,
            libc::SYS_setdomainname,
            libc::SYS_sethostname,
            libc::SYS_setns,
            libc::SYS_umount2,
            libc::SYS_unshare,
        ],
    ),
    (&["BPF", "SYS_ADMIN"], &[libc::SYS_bpf]),
    (&["PERFMON", "SYS_ADMIN"], &[libc::SYS_perf_event_open]),
    (&["DAC_READ_SEARCH"], &[libc::SYS_open_by_handle_at]),
    (&["SYS_BOOT"], &[libc::SYS_reboot]),
    (&["SYS_MODULE"], &[libc::SYS_delete_module, libc::SYS_finit_module, libc::SYS_init_module]),
    (&["SYS_PACCT"], &[libc::SYS_acct]),
    (&["SYS_PTRACE"], &[libc::SYS_kcmp, libc::SYS_pidfd_getfd, libc::SYS_process_madvise]),
    (&["SYS_TIME"], &[libc::SYS_clock_settime, libc::SYS_settimeofday]),
    (&["SYS_TTY_CONFIG"], &[libc::SYS_vhangup]),
    (&["SYSLOG", "SYS_ADMIN"], &[libc::SYS_syslog]),
];

/// The programs to load for a container with these capabilities. There are two because a filter has one answer.
pub(super) fn filters(capabilities: &[&str]) -> Result<Vec<BpfProgram>> {
    let refused = REFUSED.iter().filter(|(unless, _)| !unless.iter().any(|name| capabilities.contains(name)));
    let mut rules: BTreeMap<_, _> = refused.flat_map(|(_, calls)| *calls).map(|call| (*call, Vec::new())).collect();
    let condition = |test, value| SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value);
    let first_argument = |test, value| SeccompRule::new(vec![condition(test, value)?]);
    let families = REFUSED_SOCKETS.map(|family| first_argument(SeccompCmpOp::Eq, family.unsigned_abs().into()));
    rules.insert(libc::SYS_socket, families.into_iter().collect::<Result<_, _>>()?);
    let unusual = PERSONALITIES.into_iter().map(|usual| condition(SeccompCmpOp::Ne, usual));
    rules.insert(libc::SYS_personality, vec![SeccompRule::new(unusual.collect::<Result<_, _>>()?)?]);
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

    use super::*;

    /// A filter binds only the thread that loads it, and unsharing nothing needs no privilege.
    #[test]
    fn a_capability_unlocks_its_calls() {
        for (capabilities, expected) in [(&[][..], Err(nix::Error::EPERM)), (&["SYS_ADMIN"], Ok(()))] {
            let filtered = std::thread::spawn(move || {
                nix::sys::prctl::set_no_new_privs().unwrap();
                filters(capabilities).unwrap().iter().for_each(|filter| crate::sys::load_seccomp(filter, 0).unwrap());
                std::thread::spawn(|| unshare(CloneFlags::empty())).join().unwrap()
            });
            assert_eq!(filtered.join().unwrap(), expected);
        }
    }

    /// Runs a program as the kernel would. The kernel's own EPERM couldn't be told from the filter's.
    fn answer(program: &[sock_filter], call: libc::c_long, argument: u32) -> u32 {
        let architecture = if cfg!(target_arch = "aarch64") { 0xc000_00b7 } else { 0xc000_003e };
        let data = [u32::try_from(call).unwrap(), architecture, 0, 0, argument, 0];
        let (mut held, mut next) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            let branch = |holds| usize::from(if holds { jt } else { jf });
            match code {
                0x20 => held = data[k as usize / 4],
                0x54 => held &= k,
                0x05 => next += k as usize,
                0x15 => next += branch(held == k),
                0x25 => next += branch(held > k),
                0x06 => return k,
                _ => panic!("the instruction {code:#x} is new"),
            }
            next += 1;
        }
    }

    #[test]
    fn calls_are_judged_by_capability_and_argument() {
        let [inet, vsock, ciphers] = [libc::AF_INET, libc::AF_VSOCK, libc::AF_ALG].map(i32::unsigned_abs);
        for (capability, call, argument, allowed) in [
            ("", libc::SYS_bpf, 0, false),
            ("PERFMON", libc::SYS_bpf, 0, false),
            ("BPF", libc::SYS_bpf, 0, true),
            ("SYS_ADMIN", libc::SYS_bpf, 0, true),
            ("BPF", libc::SYS_perf_event_open, 0, false),
            ("PERFMON", libc::SYS_perf_event_open, 0, true),
            ("SYS_ADMIN", libc::SYS_syslog, 0, true),
            ("", libc::SYS_quotactl_fd, 0, false),
            ("SYS_BOOT", Sysno::kexec_file_load.id().into(), 0, false),
            ("", libc::SYS_socket, inet, true),
            ("", libc::SYS_socket, vsock, false),
            ("", libc::SYS_socket, ciphers, false),
            ("", libc::SYS_personality, 8, true),
            ("", libc::SYS_personality, u32::MAX, true),
            ("", libc::SYS_personality, libc::ADDR_NO_RANDOMIZE.unsigned_abs(), false),
            ("", libc::SYS_clone, libc::CLONE_VM.unsigned_abs(), true),
            ("", libc::SYS_clone, (libc::CLONE_VM | libc::CLONE_NEWUSER).unsigned_abs(), false),
            ("", libc::SYS_clone3, 0, false),
            ("SYS_ADMIN", libc::SYS_clone3, 0, true),
            ("SYS_ADMIN", 0x4000_0000 | libc::SYS_read, 0, false),
        ] {
            let passes = |program: &BpfProgram| answer(program, call, argument) == libc::SECCOMP_RET_ALLOW;
            assert_eq!(filters(&[capability]).unwrap().iter().all(passes), allowed, "{capability} {call} {argument}");
        }
    }
}
