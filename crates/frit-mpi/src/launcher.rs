//! Whether a launcher started this process. If none did, MPI is left alone, since starting it opens sockets.

use std::env;

/// These hold the number of processes: from Open MPI, from MPICH and its kin, and from `srun`. The first wins, since
/// `mpirun` may itself have been started by `srun`.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Any other launcher that speaks PMIx or PMI sets one of these.
const RANKS: [&str; 2] = ["PMIX_RANK", "PMI_RANK"];

#[derive(Debug, PartialEq)]
pub struct Launch {
    /// How many processes the launcher says that it started.
    pub size: Option<usize>,
}

impl Launch {
    /// `None` if this process is known to be alone.
    pub fn from_environment() -> Option<Self> {
        Self::from_variables(|name| env::var(name).ok()?.trim().parse().ok())
    }

    fn from_variables(number: impl Fn(&str) -> Option<usize>) -> Option<Self> {
        let size = SIZES.into_iter().find_map(&number);
        size.map_or_else(|| RANKS.into_iter().any(|name| number(name).is_some()), |size| size > 1)
            .then_some(Self { size })
    }
}

#[cfg(test)]
mod tests {
    use super::Launch;

    #[test]
    fn the_innermost_launcher_counts() {
        let launch = |variables: &[(&str, usize)]| {
            Launch::from_variables(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1)).map(|it| it.size)
        };
        assert_eq!(launch(&[]), None);
        // A batch script is one process, however many tasks it has been granted.
        assert_eq!(launch(&[("SLURM_NTASKS", 8)]), None);
        assert_eq!(launch(&[("SLURM_STEP_NUM_TASKS", 8), ("PMIX_RANK", 3)]), Some(Some(8)));
        assert_eq!(launch(&[("SLURM_STEP_NUM_TASKS", 1), ("OMPI_COMM_WORLD_SIZE", 4)]), Some(Some(4)));
        assert_eq!(launch(&[("PMI_SIZE", 1), ("PMI_RANK", 0)]), None);
        assert_eq!(launch(&[("PMIX_RANK", 0)]), Some(None));
    }
}
