//! A plan on a host that refuses executable memory.

use std::mem::offset_of;
use std::thread;

use frit_cpu::Executor;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, seccomp_data, sock_filter, sock_fprog};

use super::*;

/// Makes `mprotect` fail on this thread whenever it asks for execution, as systemd's `MemoryDenyWriteExecute` does.
fn refuse_executable_memory() {
    let step = |code: u32, k: u32, otherwise_skip: u8| sock_filter { code: code as u16, jt: 0, jf: otherwise_skip, k };
    let mut steps = [
        step(BPF_LD | BPF_ABS, offset_of!(seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_mprotect as u32, 3),
        step(BPF_LD | BPF_ABS, offset_of!(seccomp_data, args) as u32 + 2 * 8, 0),
        step(BPF_JMP | BPF_JSET, libc::PROT_EXEC as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the filter, which lives through the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &filter), 0);
    }
}

#[test]
fn the_interpreter_takes_over() {
    let _turn = turn();
    let refused = thread::spawn(|| {
        refuse_executable_memory();
        assert!(memmap2::MmapMut::map_anon(1).unwrap().make_exec().is_err());
        let (cpu, mut graph) = (Cpu::new(Executor::Jit, 1), Builder::default());
        let x = graph.input(DType::F32, &shape(&[100]), Role::Plain);
        let square = graph.like(Op::Map(ScalarOp::Mul), &[x, x]);
        let executable = cpu.prepare(graph.plan(&cpu, square)).unwrap();
        floats(&cpu, &run(&*executable, &[filled(&cpu, 100, 3.0)], &Bindings::default()))
    });
    assert_eq!(refused.join().unwrap(), [9.0; 100]);
}
