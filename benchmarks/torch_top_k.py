"""Times torch.topk in a CUDA graph, on the shapes of `primitives_benchmark top_k`."""

import statistics

import torch

SHAPES = [
    (1, 151_936, 50),
    (64, 151_936, 50),
    (64, 151_936, 1024),
    (64, 151_936, 2048),
    (64, 151_936, 16_384),
    (1, 151_936, 2048),
    (16_384, 256, 8),
]
REPEATS = 20


def median_us(rows: int, columns: int, k: int) -> float:
    values = torch.randn(rows, columns, device="cuda")
    torch.topk(values, k)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            torch.topk(values, k)
    graph.replay()
    times: list[float] = []
    for _ in range(9):
        start, end = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / REPEATS)
    return statistics.median(times)


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for rows, columns, k in SHAPES:
        print(f"top-{k} of {rows} x {columns} f32: {median_us(rows, columns, k):.1f} us")


if __name__ == "__main__":
    main()
