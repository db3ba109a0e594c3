//! From a process's cgroup and user to the labels of its owner.

use super::shown::Owner;
use crate::workload::{Pod, PodName, ProcessFacts};

/// As `docker ps` and `crictl ps` show an id.
const SHORT_ID: usize = 12;

#[derive(Default)]
pub struct Names {
    /// This node's. They are kept while the API is down, since a UID never changes its name.
    pub pods: Vec<Pod>,
    /// The pod of every process that procfs shows, for a sidecar that shares its PID namespace.
    pub only_pod: Option<PodName>,
}

impl Names {
    pub fn owner(&self, facts: &ProcessFacts) -> Owner {
        let (uid, id) = (facts.placement.pod_uid.as_ref(), facts.placement.container_id.as_ref());
        // By container first: a static pod's cgroup has another UID than the API's copy of it.
        let by_container = self.pods.iter().find_map(|pod| Some((pod, pod.containers.get(id?)?)));
        let by_uid = || self.pods.iter().find(|pod| Some(&pod.uid) == uid);
        let pod = by_container.map(|(pod, _)| pod).or_else(by_uid).map(|pod| &pod.name);
        let container = match by_container {
            Some((_, name)) => name,
            // The pod's status will name it in a moment.
            None if pod.is_some() => "",
            None => id.and_then(|id| id.get(..SHORT_ID)).unwrap_or_default(),
        };
        let pod = pod.or(self.only_pod.as_ref());
        // A pod's uid 1000 is not the host's user of that number.
        let user_name = facts.user_name.clone().filter(|_| uid.is_none() && pod.is_none());
        let PodName { namespace, name } = pod.cloned().unwrap_or_default();
        Owner {
            namespace,
            pod: name,
            container: container.to_owned(),
            slurm_job: facts.placement.slurm_job.clone().unwrap_or_default(),
            user: user_name.unwrap_or_else(|| facts.uid.to_string()),
            mig_uuid: String::new(),
        }
    }
}
