//! Which path `CKPTSYNC_RESUME` names, and what it needs beside it.

use std::fs;

use crate::machine::Machine;

#[test]
fn a_last_file_that_goes_on_after_the_best_is_resumed_from() {
    let machine = Machine::new();
    let trainer = "
        write('epoch=1-step=8.ckpt', torch(8)); write('last.ckpt', torch(8)); commits(1); die()";
    machine.run("--keep 1", trainer).with_status(137);
    let trainer = "
        assert RESUME == 'epoch=1-step=8.ckpt', 'last.ckpt is only its copy'
        write('last.ckpt', torch(24)); commits(1); die()";
    let second = machine.neighbour();
    second
        .run("--keep 1", trainer)
        .with_status(137)
        .says("last.ckpt is safe");
    machine.after_restart(
        "assert RESUME == 'last.ckpt' and tag_of(RESUME) == '24' and len(listing()) == 2",
    );
    let restored = machine
        .neighbour()
        .ckptsync("restore store out")
        .with_status(0);
    assert!(restored.stdout.trim().ends_with("/last.ckpt"));
}

#[test]
fn weights_alone_do_not_displace_the_last_whole_save() {
    for name in [
        "last.pt",
        "best_model_30.pt",
        "ema_model_30.pt",
        "final/model.pt",
    ] {
        let machine = Machine::new();
        let trainer = format!(
            "write('step_20.pt', torch(20, 9000)); commits(1); write('{name}', torch(30, 3000))"
        );
        machine.run("--keep 1", &trainer).with_status(0);
        machine.after_restart("assert RESUME == 'step_20.pt' and len(listing()) == 2, listing()");
    }
}

#[test]
fn a_best_file_with_a_number_outlives_the_checkpoint_of_its_step() {
    let machine = Machine::new();
    let trainer = "
        for epoch in range(1, 6):
            write(f'epoch_{epoch}.pth', torch(epoch))
            if epoch <= 2:
                write(f'best_coco_bbox_mAP_epoch_{epoch}.pth', torch(epoch))
                (OUT / f'best_coco_bbox_mAP_epoch_{epoch - 1}.pth').unlink(missing_ok=True)
            logged(f'saved epoch_{epoch}.pth')";
    machine.run("--keep 2", trainer).with_status(0);
    assert_eq!(machine.stored(), ["epoch_4.pth", "epoch_5.pth"]);
    machine.after_restart(
        "assert listing() == ['best_coco_bbox_mAP_epoch_2.pth', 'epoch_5.pth'], listing()",
    );
}

#[test]
fn a_pointer_with_an_absolute_path_names_the_restored_file() {
    let machine = Machine::new();
    let trainer = "
        write('epoch_1.pth', torch(1))
        write('last_checkpoint', str(OUT.resolve() / 'epoch_1.pth').encode())";
    machine.run("", trainer).with_status(0);
    machine.after_restart(
        "assert (OUT / 'last_checkpoint').read_text() == os.environ['CKPTSYNC_RESUME']",
    );
    let reader = machine.neighbour();
    let restored = reader.ckptsync("restore store moved").with_status(0);
    let pointer = fs::read_to_string(reader.path("moved/last_checkpoint")).unwrap();
    assert_eq!(pointer, restored.stdout.trim());
}

#[test]
fn each_start_of_lightning_continues_one_series_and_leaves_the_old_last_file_behind() {
    let machine = Machine::new();
    let save = |version, step| {
        format!(
            "
        folder = 'lightning_logs/version_{version}/checkpoints'
        write(f'{{folder}}/epoch=0-step={step}.ckpt', torch({step})); write(f'{{folder}}/last.ckpt', torch({step}))"
        )
    };
    for (version, step) in [(0, 10), (1, 20), (2, 30)] {
        let ended = machine.neighbour().run("--keep 1", &save(version, step));
        assert!(!ended.with_status(0).log.contains("warning"));
    }
    assert_eq!(
        machine.stored(),
        ["lightning_logs/version_2/checkpoints/epoch=0-step=30.ckpt"]
    );
    machine.after_restart("assert len(listing()) == 2, listing()");
    let restarted = machine.neighbour().run("--keep 1", &save(3, 10));
    restarted.with_status(0).says("steps went backwards");
    assert_eq!(machine.stored().len(), 2);
}
