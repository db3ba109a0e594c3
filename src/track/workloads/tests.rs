//! The arithmetic of shares, on exact times.

use proptest::prelude::*;

use super::*;
use crate::arch::Table;
use crate::gpu::{Field, Process, Readings, Selection};
use crate::workload::{Pod, PodName, ProcessFacts};

const SPAN: Seconds = 5.0;
const WATTS: f64 = 700.0;

/// One GPU, on which each PID is a user of its own.
#[derive(Default)]
struct Board {
    ledger: Ledger,
    readings: Readings,
    at: Seconds,
    rejected: u64,
}

impl Board {
    fn with(pids: &[u32]) -> Self {
        let mut board = Self::default();
        board.list(pids);
        board.pass(0.0, 0.0, &[]);
        board
    }

    fn see(&mut self, news: ProcessNews) {
        let moment =
            Moment { at: self.at, board: &self.readings, reads_procfs: true, linger: 60.0 };
        self.rejected += self.ledger.see(news, &moment);
    }

    fn list(&mut self, pids: &[u32]) {
        let process = |&pid| Process { pid, bytes: Some(100), ..Process::default() };
        self.see(ProcessNews::Listed(pids.iter().map(process).collect()));
        let facts = |&pid| (pid, Some(ProcessFacts { uid: pid, ..ProcessFacts::default() }));
        self.ledger.see_facts(&pids.iter().map(facts).collect(), &Names::default());
    }

    /// The board is busy for `busy` of the `seconds`.
    fn pass(&mut self, seconds: Seconds, busy: Seconds, percents: &[(u32, u32)]) {
        self.at += seconds;
        self.readings.add(Field::BusySeconds, &[], busy);
        self.readings.add(Field::Energy, &[], WATTS * seconds);
        self.see(ProcessNews::Timed { seconds, percents: percents.to_vec() });
    }

    fn workloads(&self) -> Vec<Workload> {
        self.ledger.show().unwrap().workloads
    }

    /// Each owner's busy seconds and joules, to a thousandth.
    fn shares(&self) -> Vec<(f64, f64)> {
        let round = |value: Option<f64>| (value.unwrap() * 1e3).round() / 1e3;
        self.workloads().iter().map(|it| (round(it.busy), round(it.joules))).collect()
    }
}

#[test]
fn time_and_energy_follow_use() {
    let mut board = Board::with(&[1, 2, 3, 4]);
    board.pass(SPAN, 3.5, &[(1, 10), (2, 20), (3, 40)]);
    assert_eq!(board.shares(), [(0.5, 500.0), (1.0, 1000.0), (2.0, 2000.0), (0.0, 0.0)]);
    board.pass(SPAN, 0.0, &[]);
    assert_eq!(board.shares()[0], (0.5, 500.0));
}

#[test]
fn claims_past_the_boards_time_are_scaled_down() {
    let mut board = Board::with(&[1, 2]);
    board.pass(SPAN, 4.0, &[(1, 100), (2, 100)]);
    assert_eq!(board.shares(), [(2.0, 1750.0); 2]);
}

#[test]
fn work_that_is_out_of_sight_keeps_its_share() {
    for percents in [&[(1, 20)][..], &[(1, 20), (999, 80)]] {
        let mut board = Board::with(&[1]);
        board.pass(SPAN, SPAN, percents);
        assert_eq!(board.shares(), [(1.0, 700.0)]);
    }
}

#[test]
fn impossible_samples_are_dropped_and_repeated_ones_averaged() {
    let mut board = Board::with(&[1, 2]);
    board.pass(SPAN, SPAN, &[(1, 10), (1, 30), (2, 2619), (2, u32::MAX)]);
    assert_eq!((board.shares(), board.rejected), (vec![(1.0, 700.0), (0.0, 0.0)], 2));
}

#[test]
fn memory_that_adds_up_to_more_than_the_board_has_is_dropped() {
    let mut board = Board::default();
    board.readings.set(Field::MemoryTotal, &[], 150.0);
    board.list(&[1, 2]);
    assert!(board.workloads().iter().all(|workload| workload.bytes.is_none()));
    assert_eq!(board.rejected, 2);
}

#[test]
fn a_departed_owner_gets_its_last_share_and_is_then_forgotten() {
    let mut board = Board::with(&[1]);
    board.list(&[]);
    assert_eq!(board.workloads()[0].bytes, None);
    board.pass(SPAN, 1.0, &[(1, 20)]);
    board.list(&[]);
    assert_eq!(board.shares(), [(1.0, 3500.0)]);
    board.pass(60.0, 0.0, &[]);
    board.list(&[]);
    assert_eq!(board.shares(), []);
}

#[test]
fn totals_outlive_a_worker_and_the_gap_is_not_filled_in() {
    let mut board = Board::with(&[1]);
    board.pass(SPAN, SPAN, &[(1, 100)]);
    board.ledger.interrupt();
    assert!(board.ledger.show().is_none());
    board.list(&[1]);
    assert_eq!(board.workloads()[0].busy, None);
    board.pass(SPAN, SPAN, &[(1, 100)]);
    assert_eq!(board.shares(), [(5.0, 3500.0)]);
}

#[test]
fn endless_new_owners_take_the_places_of_the_departed() {
    let mut board = Board::with(&[]);
    for pid in (0..3000).step_by(10) {
        let pids: Vec<u32> = (pid..pid + 10).collect();
        board.list(&pids);
        board.pass(0.1, 0.1, &[(pid, 50)]);
        let observed = board.ledger.show().unwrap();
        assert!(observed.workloads.len() <= MOST_SERIES && observed.workloads_omitted == 0);
        assert_eq!(observed.workloads.iter().filter(|it| it.bytes.is_some()).count(), 10);
    }
}

#[test]
fn a_process_that_renames_itself_keeps_a_deleted_pods_name_and_one_that_moves_does_not() {
    let mut board = Board::with(&[1]);
    let name = PodName { namespace: "ml".into(), name: "trainer".into() };
    let pods = vec![Pod { uid: "a".into(), name, containers: BTreeMap::new() }];
    let mut holder = |process: &str, pod_uid: &str, names: Names| {
        let mut facts = ProcessFacts { name: process.into(), ..ProcessFacts::default() };
        facts.placement.pod_uid = Some(pod_uid.into());
        board.ledger.see_facts(&[(1, Some(facts))].into(), &names);
        board.workloads().into_iter().find(|it| it.bytes.is_some()).unwrap().owner.pod
    };
    assert_eq!(holder("python", "a", Names { pods, only_pod: None }), "trainer");
    assert_eq!(holder("saving", "a", Names::default()), "trainer");
    assert_eq!(holder("saving", "b", Names::default()), "");
}

#[test]
fn resource_slices_outlast_a_short_outage_and_not_a_long_one() {
    let (table, selection) = (Table::default(), Selection(Vec::new()));
    let settings = Settings { table, selection, window: 60.0, timeout: 10.0, replay: false };
    let mut workloads = Workloads::default();
    let mut devices_after = |at, finding| {
        workloads.learn(at, finding, &settings, &mut Vec::new());
        workloads.claimable.len()
    };
    let health = |error: Option<&str>| {
        let health = Health { seconds: 0.0, error: error.map(str::to_owned) };
        Finding::Health(Lookup::ResourceSlices, health)
    };
    let device =
        ClaimableDevice { pool: "p".into(), name: "gpu-0".into(), uuid: None, parent_uuid: None };
    devices_after(0.0, Finding::ClaimableDevices(vec![device]));
    let down = Some("refused");
    let requests = [(1.0, down), (300.0, down), (310.0, None), (400.0, down), (700.0, down)];
    assert_eq!(requests.map(|(at, error)| devices_after(at, health(error))), [1, 1, 1, 1, 0]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn shares_only_rise_and_never_pass_the_boards(
        spans in prop::collection::vec(
            (0.0..=SPAN, prop::collection::vec((0..6_u32, 0..130_u32), 0..8)),
            1..12,
        ),
    ) {
        let mut board = Board::with(&[1, 2, 3, 4]);
        for (busy, percents) in spans {
            let before = board.shares();
            board.pass(SPAN, busy, &percents);
            let (mut all_busy, mut all_joules) = (0.0, 0.0);
            for (before, now) in before.into_iter().zip(board.shares()) {
                prop_assert!(now.0 >= before.0 && now.1 >= before.1);
                (all_busy, all_joules) = (all_busy + now.0 - before.0, all_joules + now.1 - before.1);
            }
            prop_assert!(all_busy <= busy + 0.005 && all_joules <= WATTS * SPAN + 0.005);
        }
    }
}
