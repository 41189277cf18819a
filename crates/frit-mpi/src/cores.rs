//! How the ranks on a host share its cores.

/// The cores that a process may run on, from the text of Linux's `/proc/self/status`.
pub fn allowed(status: &str) -> Option<Vec<u32>> {
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Some(list.trim().split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// How many threads a rank should use. Each core is split among the ranks that may run on it, whether the launcher has
/// bound them to cores, to sockets or not at all.
///
/// `all` has the cores of each rank on the host. `available` is below the number of its own if a container has a quota.
pub fn share(own: &[u32], all: &[Vec<u32>], available: usize) -> usize {
    let holders = |core| all.iter().filter(|cores| cores.binary_search(core).is_ok()).count();
    let share: f64 = own.iter().map(|core| 1.0 / holders(core) as f64).sum();
    let quota = if available < own.len() { available / all.len() } else { available };
    // The small term makes up for rounding, as in a sum of thirds.
    ((share + 1e-6) as usize).min(quota).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_core_is_split_among_the_ranks_that_may_use_it() {
        let first = |lists: &[&str], available| {
            let cores = |list| allowed(&format!("Cpus_allowed:\tff\nCpus_allowed_list:\t{list}\n")).unwrap();
            let all: Vec<_> = lists.iter().map(cores).collect();
            share(&all[0], &all, available)
        };
        assert_eq!(first(&["0-63"], 64), 64);
        assert_eq!(first(&["0-63"; 4], 64), 16);
        assert_eq!(first(&["0-17"; 3], 18), 6);
        assert_eq!(first(&["0-1"; 4], 2), 1);
        assert_eq!(first(&["0,32", "1,33"], 2), 2);
        assert_eq!(first(&["0-15,32-47", "16-31,48-63", "0-15,32-47", "16-31,48-63"], 32), 16);
        assert_eq!(first(&["0-63"; 4], 8), 2);
        assert_eq!(allowed("Name:\tgpt"), None);
    }
}
