"""`unspool doctor` without files, and the driver's faults."""

import pytest
from cuda_files import fatbin, library


def test_a_machine_that_can_use_only_its_cpu_is_sound(doctor):
    report = doctor.report(driver="0 12040 61 86")
    assert report["driver"]["cuda"] == "12.4"
    assert [(gpu["name"], gpu["capability"], gpu["memory_bytes"]) for gpu in report["gpus"]] == [
        ("Fake 61", "6.1", 8 << 30),
        ("Fake 86", "8.6", 8 << 30),
    ]
    # No kernel runs on the fake driver, so each card has a problem.
    assert [problem["severity"] for problem in report["problems"]] == ["warning"] * 2
    assert report["verdict"] == "unspool runs on the CPU only"
    [tier] = report["cpu"]["tiers"]
    assert tier["dtypes"] == ["f32", "f16", "bf16"]
    assert [check["passed"] for check in tier["checks"]] == [True] * 9


def test_a_cpu_that_cannot_be_used_is_a_failure(doctor):
    text = doctor.text(status=1, UNSPOOL_CPU_TIER="abacus")
    assert "Verdict: unspool cannot run here" in text
    assert "abacus" in text


def test_toolkits_are_read_and_not_run(doctor):
    script = f"#!/bin/sh\ntouch {doctor.folder}/ran\n".encode()
    doctor.file("new/bin/nvcc", script + b"Cuda compilation tools, release 13.1, V13.1.80").chmod(0o755)
    doctor.file("old/bin/nvcc", script).chmod(0o755)
    doctor.file("old/include/cuda_runtime_api.h", b"#define CUDART_VERSION  11080\n")
    places = {"PATH": f"{doctor.folder}/new/bin", "CUDA_HOME": f"{doctor.folder}/old"}
    text = doctor.text(driver="0 13010 61 120", **places)
    lines = [" ".join(line.split()) for line in text.partition("Toolkits\n")[2].splitlines()]
    assert lines[:4] == [
        f"CUDA 13.1 {doctor.folder}/new/bin/nvcc (on PATH), for sm_75 to sm_121",
        "cannot target Fake 61 (sm_61)",
        f"CUDA 11.8 {doctor.folder}/old/bin/nvcc, for sm_35 to sm_90",
        "reaches Fake 120 (sm_120) only through PTX",
    ]
    assert not (doctor.folder / "ran").exists()


@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [
        (34, "stub_driver", "LD_LIBRARY_PATH"),
        (35, "driver_too_old", "Install NVIDIA's driver"),
        (803, "driver_mismatch", "reboot"),
        (804, "driver_mismatch", "cuda-compat"),
        (802, "driver_failed", "fabricmanager"),
        (999, "driver_failed", "nvidia_uvm"),
        (805, "driver_failed", "the driver's own words"),
    ],
)
def test_a_broken_driver_is_explained(doctor, error, kind, words):
    file = doctor.file("a.so", library(fatbin("sm_61")))
    [problem] = doctor.report(file, driver=f"{error} 12040", status=1, problems=[kind])["problems"]
    assert f"(error {error})" in problem["what"]
    assert words in problem["what"] + problem["fix"]
    doctor.report(file, "--gpu", "sm_61", driver=f"{error} 12040", problems=[])


def test_a_broken_driver_does_not_stop_the_cpu(doctor):
    doctor.report(driver="803 12040", status=0, problems=["driver_mismatch"])


def test_hidden_cards_are_explained(doctor):
    text = doctor.text(doctor.file("a.so", library(fatbin("sm_61"))), CUDA_VISIBLE_DEVICES="")
    assert 'CUDA_VISIBLE_DEVICES is ""' in text
    assert "--gpu sm_61" in text
