//! The arithmetic of shares.

use super::*;

#[test]
fn a_sole_holder_gets_all_of_the_board_without_a_timing() {
    let mut board = Board::with(&[1]);
    (0..5).for_each(|_| board.poll(&[1], 0.8, None));
    assert_eq!(board.shares(), ["compute 2, waiting 2, idle 1, 3500 J, FLOP"]);
}

#[test]
fn several_busy_owners_share_by_use_and_get_no_flop() {
    let mut board = Board::with(&[1, 2, 3]);
    board.run(&[1, 2, 3], 0.4, &[(1, 10), (2, 30)]);
    assert_eq!(
        board.shares(),
        ["busy 0.5, idle 1, 1050 J", "busy 1.5, idle 1, 1750 J", "idle 1, 700 J"]
    );
}

#[test]
fn the_only_busy_owner_gets_the_modes_and_the_flop() {
    let mut board = Board::with(&[1, 2]);
    board.run(&[1, 2], 0.8, &[(2, 75)]);
    assert_eq!(board.shares(), ["idle 0.5, 350 J", "compute 2, waiting 2, idle 0.5, 3150 J, FLOP"]);
}

/// In the demo, an H100 gives 97% for a process that it has only just listed.
#[test]
fn a_new_process_claims_work_only_for_as_long_as_it_has_lived() {
    let mut board = Board::with(&[1, 2]);
    (0..3).for_each(|_| board.poll(&[1, 2], 1.0, None));
    board.poll(&[1, 2, 3], 1.0, None);
    board.poll(&[1, 2, 3], 1.0, Some(&[(1, 85), (3, 50)]));
    assert_eq!(board.shares(), ["busy 4.25, 2975 J", "0 J", "busy 0.75, 525 J"]);
}

#[test]
fn an_mps_server_is_an_owner_only_for_clients_that_are_out_of_sight() {
    let mut board = Board::with(&[1, MPS_SERVER_PID]);
    board.run(&[1, MPS_SERVER_PID], 1.0, &[(MPS_SERVER_PID, 100)]);
    board.poll(&[1, MPS_SERVER_PID], 1.0, None);
    (0..3).for_each(|_| board.poll(&[MPS_SERVER_PID], 0.0, None));
    board.poll(&[MPS_SERVER_PID], 0.0, Some(&[(MPS_SERVER_PID, 20)]));
    board.run(&[MPS_SERVER_PID], 0.0, &[]);
    assert_eq!(board.shares(), ["compute 3, waiting 3, idle 0.5, 4550 J, FLOP"]);

    (0..2).for_each(|_| board.run(&[MPS_SERVER_PID], 1.0, &[(MPS_SERVER_PID, 100)]));
    assert_eq!(board.shares().len(), 2);
}

#[test]
fn claims_past_the_boards_time_are_scaled_down() {
    let mut board = Board::with(&[1, 2]);
    board.run(&[1, 2], 1.0, &[(1, 100), (2, 100)]);
    assert_eq!(board.shares(), ["busy 2.5, 1750 J"; 2]);
}

#[test]
fn work_that_is_out_of_sight_keeps_its_share() {
    for percents in [&[(1, 20)][..], &[(1, 20), (999, 80)]] {
        let mut board = Board::with(&[1]);
        board.hidden_bytes = 1e9;
        board.run(&[1], 1.0, percents);
        assert_eq!(board.shares(), ["busy 1, 700 J"]);
        assert_eq!(board.open_accounts()[0].account.shared_seconds, 5.0);
    }
}

#[test]
fn a_short_job_beside_an_idle_one_gets_the_work_that_the_driver_has_forgotten() {
    let mut board = Board::with(&[1, 2]);
    (0..3).for_each(|_| board.poll(&[1, 2], 1.0, None));
    board.poll(&[1], 0.0, None);
    board.poll(&[1], 0.0, Some(&[]));
    assert!(board.shares()[1].starts_with("compute 1.5, waiting 1.5, "), "{:?}", board.shares());
}

#[test]
fn the_first_of_two_to_leave_does_not_get_all_the_work_that_the_driver_has_forgotten() {
    let mut board = Board::with(&[1, 2]);
    board.poll(&[1, 2], 1.0, None);
    (0..2).for_each(|_| board.poll(&[1], 1.0, None));
    board.poll(&[], 0.0, None);
    board.poll(&[], 0.0, Some(&[]));
    assert_eq!(board.shares()[1], "busy 1, 700 J");
}

#[test]
fn allocations_have_untraced_work_only_once_there_is_work_that_may_be_theirs() {
    // No process is in sight, or one that has no name.
    for pids in [&[][..], &[0]] {
        let mut board = Board::with(&[]);
        board.allocate(&["7", "8"]);
        let mut untraced_after = |pids, busy| {
            board.run(pids, busy, &[]);
            let jobs = board
                .open_accounts()
                .into_iter()
                .filter(|it| !it.owner.clone().unwrap().slurm_job.is_empty());
            jobs.map(|it| it.account.has_untraced_work).collect::<Vec<_>>()
        };
        assert_eq!(untraced_after(pids, 0.0), [false; 2]);
        assert_eq!(untraced_after(pids, 1.0), [true; 2]);
        assert_eq!(untraced_after(&[], 0.0), [true; 2]);
    }
}

/// PresentOwners of slices, or with an empty name of the whole GPU, each as its pod and its user.
fn owners_now(owners: &[[&str; 3]]) -> PresentOwners {
    let holder = |it: &[&str; 3]| {
        let [mig_uuid, pod, user] = it.map(str::to_owned);
        (Owner { mig_uuid, pod, user, ..Owner::default() }, None)
    };
    PresentOwners { owners: owners.iter().map(holder).collect(), ..PresentOwners::default() }
}

fn idle_usage(mig_uuid: &str, seconds: Seconds) -> PollUsage {
    let used =
        Consumption { seconds: ModeSeconds::only(Mode::Idle, seconds), ..Consumption::default() };
    PollUsage {
        mig_uuid: mig_uuid.into(),
        used,
        holding: Holding { is_allocated: true, ..Holding::default() },
    }
}

fn held_by(owners: &[[&str; 3]]) -> Attribution {
    let mut attribution = Attribution::default();
    attribution.accounts.update(Step::default(), &owners_now(owners), &mut Runs::default());
    attribution.share(owners_now(owners));
    attribution
}

#[test]
fn two_users_of_a_pod_do_not_share_with_each_other_and_count_a_neighbours_time_once() {
    let owners = [["", "a", "0"], ["", "a", "1000"], ["", "b", "0"]];
    for (owners, expected) in [(&owners[..2], &[0.0, 0.0][..]), (&owners, &[0.5, 0.5, 1.0])] {
        let mut attribution = held_by(owners);
        attribution.see_usages(&[idle_usage("", 1.0)]);
        attribution.share(owners_now(owners));
        let shared: Vec<_> =
            attribution.accounts.records().map(|it| it.account.shared_seconds).collect();
        assert_eq!(shared, expected);
    }
}

#[test]
fn a_slice_is_down_for_its_share_of_the_board() {
    let owners = [["small", "a", ""], ["large", "b", ""]];
    let mut attribution = held_by(&owners);
    attribution.see_usages(&[
        idle_usage("small", 1.0),
        idle_usage("large", 3.0),
        idle_usage("", 4.0),
    ]);
    attribution.see_time_down(80.0, &owners_now(&owners));
    attribution.share(owners_now(&owners));
    let down = attribution.accounts.records().map(|it| it.account.total.seconds[Mode::Down]);
    assert_eq!(down.collect::<Vec<_>>(), [10.0, 30.0]);
}

#[test]
fn impossible_samples_are_dropped_and_repeated_ones_averaged() {
    let mut board = Board::with(&[1, 2, 3]);
    board.run(&[1, 2, 3], 1.0, &[(1, 10), (1, 30), (2, 2619), (2, u32::MAX), (3, 80)]);
    assert_eq!(board.shares(), ["busy 1, 700 J", "0 J", "busy 4, 2800 J"]);
    assert_eq!(board.tracker.snapshot().gpus[0].rejected_readings, 2);
}

#[test]
fn two_busy_users_of_one_job_leave_it_its_flop() {
    let mut board = Board::with(&[]);
    board.placement.slurm_job = Some("7".into());
    board.poll(&[1, 2], 0.0, Some(&[]));
    board.run(&[1, 2], 0.8, &[(1, 20), (2, 60)]);
    let flop = |it: &JobRecord| it.account.total.flop[Precision::TensorFp16].unwrap();
    let owned: f64 = board.open_accounts().iter().map(flop).sum();
    let whole = flop(&board.tracker.snapshot().gpu_records()[0]);
    assert!(whole > 0.0 && (owned / whole - 1.0).abs() < 1e-9, "{owned} of {whole}");
}
