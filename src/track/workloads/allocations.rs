//! From the kubelet's device ids to GPUs and slices. An id that matches none is never guessed at.

use std::collections::{BTreeMap, BTreeSet};

use super::shown::Allocation;
use crate::gpu::{Field, Reading};
use crate::track::history::History;
use crate::workload::{Assignment, ClaimableDevice, Device};

#[derive(Default)]
pub struct Resolved {
    /// By the GPU's UUID.
    pub by_gpu: BTreeMap<String, BTreeSet<Allocation>>,
    pub unknown: BTreeSet<String>,
}

/// A GPU, or one slice of it.
type Target<'a> = (&'a History, Option<&'a str>);

pub fn resolve(
    assignments: &[Assignment],
    claimable: &[ClaimableDevice],
    gpus: &[&History],
) -> Resolved {
    let mut resolved = Resolved::default();
    for Assignment { pod, container, device } in assignments {
        let targets = match device {
            Device::Plugin(id) => {
                by_uuid(id, gpus).map_or_else(|| by_gke_name(id, gpus), |one| vec![one])
            }
            Device::Claimed { pool, name } => {
                let listed = claimable.iter().find(|it| it.pool == *pool && it.name == *name);
                listed.and_then(|listed| by_claim(listed, gpus)).into_iter().collect()
            }
        };
        if targets.is_empty() {
            resolved.unknown.insert(match device {
                Device::Plugin(id) => id.clone(),
                Device::Claimed { pool, name } => format!("{pool}/{name}"),
            });
        }
        for (gpu, mig_uuid) in targets {
            let allocation = |mig_uuid: Option<&str>| Allocation {
                namespace: pod.namespace.clone(),
                pod: pod.name.clone(),
                container: container.clone(),
                mig_uuid: mig_uuid.map(str::to_owned),
            };
            let all = resolved.by_gpu.entry(gpu.identity.uuid.clone()).or_default();
            all.insert(allocation(mig_uuid));
            // These two would be the same series.
            if all.contains(&allocation(None)) {
                all.remove(&allocation(Some("")));
            }
        }
    }
    resolved
}

/// As last seen, so that a GPU that is down still shows whose work it has taken with it.
fn slices(gpu: &History) -> &[Reading] {
    gpu.latest().of(Field::MigSlice)
}

fn by_uuid<'a>(uuid: &str, gpus: &[&'a History]) -> Option<Target<'a>> {
    let matches = |known: &str| !known.is_empty() && known.eq_ignore_ascii_case(uuid);
    gpus.iter().find_map(|&gpu| {
        let slice = slices(gpu).iter().map(Reading::label).find(|slice| matches(slice));
        (slice.is_some() || matches(&gpu.identity.uuid)).then_some((gpu, slice))
    })
}

/// `nvidia0` or `nvidia0/gi2`. The number is the device file's, which need not be NVML's index.
fn by_gke_name<'a>(id: &str, gpus: &[&'a History]) -> Vec<Target<'a>> {
    let (board, instance) =
        id.split_once("/gi").map_or((id, None), |(board, gi)| (board, Some(gi)));
    let is_named =
        |gpu: &&&History| gpu.identity.minor.is_some_and(|minor| board == format!("nvidia{minor}"));
    // A GPU that was swapped out may have left its number to another.
    let Some(&gpu) = gpus.iter().filter(is_named).max_by_key(|gpu| gpu.holds_index) else {
        return Vec::new();
    };
    let Some(instance) = instance else { return vec![(gpu, None)] };
    let within = |slice: &&Reading| slice.labels.get(1).is_some_and(|label| label == instance);
    slices(gpu).iter().filter(within).map(|slice| (gpu, Some(slice.label()))).collect()
}

/// A slice's parent says where it is, even if the driver does not show us the slice. One that is
/// made on demand has no UUID in its ResourceSlice, and must not pass for the whole board.
fn by_claim<'a>(device: &'a ClaimableDevice, gpus: &[&'a History]) -> Option<Target<'a>> {
    let uuid = device.uuid.as_deref();
    let by_parent = || Some((by_uuid(device.parent_uuid.as_ref()?, gpus)?.0, uuid.or(Some(""))));
    uuid.and_then(|uuid| by_uuid(uuid, gpus)).or_else(by_parent)
}
