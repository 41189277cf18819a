//! The pool with any number of threads and callers.

use std::sync::Barrier;

use super::*;

fn assert_runs_each_once(pool: &Pool, tasks: usize) {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    pool.run(tasks, &|index| _ = runs[index].fetch_add(1, Relaxed));
    assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
}

#[test]
fn every_task_runs_once() {
    for threads in [0, 1, 2, 5, 32] {
        let pool = Pool::new(threads);
        (0..2000).for_each(|round| assert_runs_each_once(&pool, round % 41));
    }
}

#[test]
fn nested_and_concurrent_callers_are_served() {
    let pool = Pool::new(3);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..200).for_each(|_| pool.run(5, &|_| assert_runs_each_once(&pool, 7))));
        }
    });
}

#[test]
fn each_thread_keeps_to_its_own_share() {
    let (pool, everyone) = (Pool::new(3), Barrier::new(3));
    let owners = || {
        let owners = Mutex::new([None; 6]);
        pool.run(6, &|index| {
            owners.lock().unwrap()[index] = Some(thread::current().id());
            everyone.wait();
        });
        owners.into_inner().unwrap()
    };
    let first = owners();
    assert!(first.chunks(2).all(|pair| pair[0] == pair[1]) && first[0] == Some(thread::current().id()));
    (0..20).for_each(|_| assert_eq!(owners(), first));
}

#[test]
fn parked_workers_wake() {
    let (pool, everyone) = (Pool::new(3), Barrier::new(3));
    for _ in 0..3 {
        pool.run(3, &|_| _ = everyone.wait());
        thread::sleep(10 * STAY_AWAKE);
    }
}

#[test]
fn a_shift_counts_its_helpers_and_holds_the_pool_only_if_it_expects_some() {
    let pool = Pool::new(4);
    let outer = pool.start_shift(0);
    pool.run(2, &|_| ());
    assert_eq!((outer.helpers_used(), pool.board.shifts.load(Relaxed)), (1, 0));
    let inner = pool.start_shift(1);
    assert_eq!((inner.helpers_used(), pool.board.shifts.load(Relaxed)), (0, 1));
    pool.run(9, &|_| ());
    drop(inner);
    assert_eq!((outer.helpers_used(), pool.board.shifts.load(Relaxed)), (3, 0));
}

#[test]
fn a_forecast_is_shared_out_and_ends_with_its_shift() {
    let pool = Pool::new(3);
    let parts = || [0, 1, 2].map(|share| pool.board.forecast.part(share, 3));
    let shift = pool.start_shift(2);
    shift.forecast(1000..4000);
    assert_eq!(parts(), [1000..2000, 2000..3000, 3000..4000]);
    // Nothing lies at these addresses, and nothing need.
    shift.forecast(0..3 << 20);
    assert_eq!(parts(), [0, 1 << 20, 2 << 20].map(|start| start..start + (256 << 10)));
    (0..200).for_each(|tasks| assert_runs_each_once(&pool, tasks));
    drop(shift);
    assert!(parts().iter().all(Range::is_empty));
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller() {
    let (pool, everyone) = (Pool::new(2), Barrier::new(2));
    let caller = thread::current().id();
    for on_caller in [true, false] {
        let task = |_| {
            everyone.wait();
            assert!((thread::current().id() == caller) != on_caller, "failed task");
        };
        let payload = panic::catch_unwind(AssertUnwindSafe(|| pool.run(2, &task))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"failed task"));
    }
    assert_runs_each_once(&pool, 9);
}

#[test]
fn workers_start_when_needed_and_end_with_the_pool() {
    let pool = Pool::new(8);
    let board = Arc::clone(&pool.board);
    let workers = || Arc::strong_count(&board) - 2;
    pool.run(1, &|_| ());
    assert_eq!(workers(), 0);
    pool.run(3, &|_| ());
    assert_eq!(workers(), 2);
    drop(pool);
    assert_eq!(Arc::strong_count(&board), 1);
}
