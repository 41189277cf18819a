//! A thread pool that runs one batch of numbered tasks at a time.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, ptr};

/// How long an idle worker stays awake. Waking one costs tens of microseconds, more than many kernels take, so this
/// spans the gaps between the plans of a loop.
const STAY_AWAKE: Duration = Duration::from_micros(500);

/// The same during a [`Shift`]. Beside a longer wait, as for a host function that blocks, waking costs nothing.
const STAY_AWAKE_ON_SHIFT: Duration = Duration::from_millis(20);

/// Polls before a waiting thread starts to offer its core to others: ten to twenty microseconds.
const POLLS_BEFORE_YIELDING: u32 = 512;

thread_local! {
    /// The most workers that a job from this thread has had tasks for, since its shift started.
    static HELPERS_USED: Cell<usize> = const { Cell::new(0) };
}

/// Threads that help callers with their tasks. They start when first needed and end with the pool.
pub struct Pool {
    threads: usize,
    board: Arc<Board>,
    /// Locked by the caller whose job is on the board.
    crew: Mutex<Crew>,
}

struct Crew {
    workers: Vec<Worker>,
    /// How many more workers may be started.
    vacancies: usize,
}

struct Worker {
    thread: JoinHandle<()>,
    asleep: Arc<AtomicBool>,
}

/// Where a job is posted. It has a cache line to itself, so a worker learns all it needs from one transfer.
#[derive(Default)]
#[repr(align(128))]
struct Board {
    /// Whoever lowers this from a positive value owns one task, and `job` stays valid until they report it.
    unclaimed: AtomicIsize,
    unreported: AtomicUsize,
    job: AtomicPtr<Job<'static>>,
    closed: AtomicBool,
    /// How many callers want the workers kept awake.
    shifts: AtomicUsize,
}

struct Job<'a> {
    tasks: usize,
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// A run of jobs from one thread. Until it is dropped, workers do not fall asleep between them.
pub struct Shift<'a> {
    /// `None` if no worker is expected to be needed.
    board: Option<&'a Board>,
    /// The count of the shift that this one interrupts.
    outer_helpers: usize,
}

impl Shift<'_> {
    /// The most workers that one of its jobs had tasks for.
    pub fn helpers_used(&self) -> usize {
        HELPERS_USED.get()
    }
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        HELPERS_USED.set(HELPERS_USED.get().max(self.outer_helpers));
        if let Some(board) = self.board {
            board.shifts.fetch_sub(1, Relaxed);
        }
    }
}

impl Pool {
    /// A pool of `threads` threads, the caller among them. Zero counts as one.
    pub fn new(threads: usize) -> Self {
        let threads = threads.max(1);
        Self { threads, board: Arc::default(), crew: Mutex::new(Crew { workers: Vec::new(), vacancies: threads - 1 }) }
    }

    /// The most threads that work on one job, the caller among them.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Wakes this many workers ahead of the jobs that will need them.
    pub fn start_shift(&self, helpers: usize) -> Shift<'_> {
        let board = (helpers > 0).then(|| {
            self.board.shifts.fetch_add(1, Relaxed);
            // If the pool is busy, its caller has woken the workers that it needs.
            if let Ok(crew) = self.crew.try_lock() {
                crew.workers.iter().take(helpers).for_each(Worker::wake);
            }
            &*self.board
        });
        Shift { board, outer_helpers: HELPERS_USED.replace(0) }
    }

    /// Calls `task` once with each of `0..tasks`, starting them in that order, and returns when all have ended.
    ///
    /// If the pool is busy with another caller, or this call comes from one of its tasks, the calling thread does all
    /// the work. If tasks panic, one of the panics resumes here.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let shareable = self.threads > 1 && (2..=isize::MAX as usize).contains(&tasks);
        let Some(Ok(mut crew)) = shareable.then(|| self.crew.try_lock()) else {
            return (0..tasks).for_each(task);
        };
        crew.hire(tasks - 1, &self.board);
        HELPERS_USED.set(HELPERS_USED.get().max(tasks.min(self.threads) - 1));

        // Workers borrow `job`, so nothing may unwind from here until every task is reported.
        let job = Job { tasks, task, panic: Mutex::new(None) };
        self.board.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        self.board.unreported.store(tasks, Relaxed);
        self.board.unclaimed.store(tasks as isize, SeqCst);
        crew.workers.iter().take(tasks - 1).for_each(Worker::wake);
        self.board.work();
        poll(|| Duration::MAX, || self.board.unreported.load(Acquire) == 0);

        drop(crew);
        if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closed.store(true, SeqCst);
        let crew = self.crew.get_mut().unwrap_or_else(PoisonError::into_inner);
        crew.workers.iter().for_each(Worker::wake);
        for worker in crew.workers.drain(..) {
            // Workers catch their tasks' panics, so there is no error to pass on.
            let _ = worker.thread.join();
        }
    }
}

impl Crew {
    /// Starts workers until there are `wanted`. If the system refuses one, the pool makes do with those it has.
    fn hire(&mut self, wanted: usize, board: &Arc<Board>) {
        while self.vacancies > 0 && self.workers.len() < wanted {
            let asleep = Arc::new(AtomicBool::new(false));
            let (board, flag) = (Arc::clone(board), Arc::clone(&asleep));
            match thread::Builder::new().name("frit-worker".into()).spawn(move || board.serve(&flag)) {
                Ok(thread) => {
                    self.workers.push(Worker { thread, asleep });
                    self.vacancies -= 1;
                }
                Err(_) => self.vacancies = 0,
            }
        }
    }
}

impl Worker {
    fn wake(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            self.thread.thread().unpark();
        }
    }
}

impl Board {
    /// The life of a worker.
    fn serve(&self, asleep: &AtomicBool) {
        let needed = || self.unclaimed.load(SeqCst) > 0 || self.closed.load(SeqCst);
        let patience = || if self.shifts.load(Relaxed) > 0 { STAY_AWAKE_ON_SHIFT } else { STAY_AWAKE };
        while !self.closed.load(SeqCst) {
            if poll(patience, needed) {
                self.work();
                continue;
            }
            // Each side writes its own flag before reading the other's, so no wake-up is lost.
            asleep.store(true, SeqCst);
            if !needed() {
                thread::park();
            }
            asleep.store(false, SeqCst);
        }
    }

    /// Runs tasks until none is left to claim.
    fn work(&self) {
        let mut ended = 0;
        while let unclaimed @ 1.. = self.unclaimed.fetch_sub(1, Acquire) {
            // SAFETY: `run` posts the job before its tasks, and keeps it alive until this claim is reported below.
            let job = unsafe { &*self.job.load(Relaxed) };
            let index = job.tasks - unclaimed as usize;
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (job.task)(index))) {
                job.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
            }
            ended += 1;
        }
        if ended > 0 {
            self.unreported.fetch_sub(ended, Release);
        }
    }
}

/// Waits for `ready` without sleeping. Returns false if `patience` runs out first.
fn poll(patience: impl Fn() -> Duration, ready: impl Fn() -> bool) -> bool {
    for _ in 0..POLLS_BEFORE_YIELDING {
        if ready() {
            return true;
        }
        hint::spin_loop();
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > patience() {
            return false;
        }
        thread::yield_now();
    }
    true
}

#[cfg(test)]
mod tests {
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
}
