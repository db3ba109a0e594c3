//! dcgm-exporter's pod labels, which it puts on hardware series.

use std::collections::BTreeSet;

use support::{Driver, Finished, Scrape, json, mig_uuid, uuid};

use crate::api::slice;
use crate::api_server::{ApiServer, SLICES};
use crate::kubelet::{Kubelet, claim, plugin, pod};

#[test]
fn pod_labels_are_on_the_dcgm_series_of_an_allocated_gpu_or_slice_and_on_no_other() {
    let slices = json!([{"gpu_instance": 1, "sms": 14}, {"gpu_instance": 2, "sms": 42}]);
    let driver = Driver::new(json!({"gpus": [{}, {}, {"mig": true, "slices": slices}]}));
    let api = ApiServer::new(Vec::new());
    let on_demand = json!([{"name": "mig", "attributes": {"parentUUID": {"string": uuid(2)}}}]);
    api.state().objects.insert(SLICES.to_owned(), vec![slice(1, on_demand)]);
    let kubelet = Kubelet::new(&[
        pod("ml", "trainer", &plugin("nvidia.com/gpu", &[&uuid(1)])),
        pod("web", "server", &plugin("nvidia.com/mig-3g.40gb", &[&mig_uuid(2, 2, 0)])),
        // Nothing says which slice this one has, and it does not have the board.
        pod("ml", "on-demand", &claim("gpu.nvidia.com", "mig")),
    ]);
    let flags = ["--once", "--compat=dcgm", "--collector.workload", &kubelet.flag()];
    let scrape = Scrape::parse(&Finished::run(api.exporter(&driver).args(flags)).success());
    assert_eq!(scrape.all("cuda_allocation_info").len(), 3);

    let mut devices = BTreeSet::new();
    for series in &scrape.series {
        let is_dcgm = series.name.starts_with("DCGM_FI_");
        let device = is_dcgm.then(|| (series.label("gpu"), series.label("GPU_I_ID")));
        let expected = match device {
            Some(("1", "")) => ["ml", "trainer", "main"],
            Some(("2", "2")) => ["web", "server", "main"],
            _ => [""; 3],
        };
        let found = ["namespace", "pod", "container"].map(|label| series.label(label));
        assert_eq!(found, expected, "{series:?}");
        devices.extend(device);
    }
    assert_eq!(devices, [("0", ""), ("1", ""), ("2", ""), ("2", "1"), ("2", "2")].into());
}
