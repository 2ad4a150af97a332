//! This process's place in a job, as `mpirun`, `srun` or `perf` itself put it in the environment.

use crate::outcome::{Failure, Result};

pub const MAX_PROCESSES: usize = 4096;

/// What `perf --processes` tells the processes that it starts.
pub const OWN_INDEX: &str = "BELLPULL_PERF_PROCESS";
pub const OWN_COUNT: &str = "BELLPULL_PERF_PROCESSES";
pub const OWN_JOB: &str = "BELLPULL_PERF_JOB";
/// With these a process is alone, whatever launcher has started its parent.
pub const ALONE: [(&str, &str); 2] = [(OWN_INDEX, "0"), (OWN_COUNT, "1")];

/// The names of one launcher's variables.
struct Launcher {
    index: &'static str,
    count: &'static str,
    /// These tell a job from others on the same host.
    job: &'static [&'static str],
}

/// The innermost comes first: `mpirun` may run under Slurm, and `perf` under either.
const LAUNCHERS: [Launcher; 5] = [
    Launcher { index: OWN_INDEX, count: OWN_COUNT, job: &[OWN_JOB] },
    Launcher {
        index: "OMPI_COMM_WORLD_RANK",
        count: "OMPI_COMM_WORLD_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"],
    },
    Launcher { index: "PMI_RANK", count: "PMI_SIZE", job: &["PMI_JOBID", SLURM_JOB, SLURM_STEP] },
    Launcher {
        index: "SLURM_PROCID",
        count: "SLURM_STEP_NUM_TASKS",
        job: &[SLURM_JOB, SLURM_STEP],
    },
    Launcher { index: "SLURM_PROCID", count: SLURM_ALLOCATED, job: &[SLURM_JOB] },
];
const SLURM_JOB: &str = "SLURM_JOB_ID";
const SLURM_STEP: &str = "SLURM_STEP_ID";
const SLURM_ALLOCATED: &str = "SLURM_NTASKS";

#[derive(Debug, PartialEq, Eq)]
pub struct Place {
    pub index: usize,
    pub count: usize,
    pub job: String,
    /// Whether the launcher says that some processes are on other hosts.
    pub spans_hosts: bool,
}

/// None unless a launcher has started several processes.
pub fn place(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Place>> {
    // A batch script is told how many tasks it may start, and is itself alone.
    let is_script = variable("ENVIRONMENT").is_some_and(|kind| kind == "BATCH");
    let found = LAUNCHERS.iter().find(|launcher| {
        let is_set = variable(launcher.index).is_some() && variable(launcher.count).is_some();
        is_set && !(is_script && launcher.count == SLURM_ALLOCATED)
    });
    let Some(launcher) = found else { return Ok(None) };
    let number = |name: &str| variable(name)?.trim().parse::<usize>().ok();
    let within = |name: &str, range: std::ops::RangeInclusive<usize>| {
        number(name).filter(|number| range.contains(number)).ok_or_else(|| {
            let (text, (least, most)) = (variable(name).unwrap_or_default(), range.into_inner());
            Failure::usage(format_args!(
                "{name} is \"{text}\", and not a number from {least} to {most}"
            ))
        })
    };
    let count = within(launcher.count, 1..=MAX_PROCESSES)?;
    let index = within(launcher.index, 0..=count - 1)?;
    let here = number("OMPI_COMM_WORLD_LOCAL_SIZE").or_else(|| number("MPI_LOCALNRANKS"));
    let hosts = number("SLURM_STEP_NUM_NODES").unwrap_or(1);
    let spans_hosts = launcher.index != OWN_INDEX && here.map_or(hosts > 1, |here| here < count);
    let job = launcher.job.iter().filter_map(|name| variable(name)).collect::<Vec<_>>().join(".");
    Ok((count > 1).then_some(Place { index, count, job, spans_hosts }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(environment: &str) -> Result<Option<(usize, usize, bool)>> {
        let pairs: Vec<_> =
            environment.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        let place =
            place(|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()));
        Ok(place?.map(|place| (place.index, place.count, place.spans_hosts)))
    }

    #[test]
    fn the_innermost_launcher_gives_the_place() {
        let script = "ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=8";
        let open_mpi = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE";
        for (environment, expected) in [
            ("", None),
            ("PMI_RANK=0 PMI_SIZE=1", None),
            (script, None),
            ("SLURM_PROCID=2 SLURM_NTASKS=3", Some((2, 3, false))),
            (
                &format!("{script} SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NUM_NODES=2"),
                Some((0, 6, true)),
            ),
            (&format!("{script} {open_mpi}=4"), Some((3, 4, false))),
            (&format!("{open_mpi}=2"), Some((3, 4, true))),
            ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=1", Some((1, 2, true))),
        ] {
            assert_eq!(read(environment).unwrap(), expected, "{environment}");
        }
        for bad in ["PMI_RANK=2 PMI_SIZE=2", "PMI_RANK=x PMI_SIZE=2", "PMI_RANK=0 PMI_SIZE=0"] {
            assert!(read(bad).unwrap_err().is_usage, "{bad}");
        }
    }
}
