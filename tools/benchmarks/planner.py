"""How close the planner comes to brute force on seeded random graphs, and how its time grows.

python -m tools.benchmarks.planner [--graphs 200]
"""

import argparse
import time

from onnx_partition.splitting.solver.search import PlacementSearch
from tools.benchmarks.random_problems import brute_force, random_problem

SETTINGS = {
    "two providers, no stage price": {"providers": 2, "stage_cost": 0},
    "two providers, a stage price": {"providers": 2, "stage_cost": 120},
    "three providers, no stage price": {"providers": 3, "stage_cost": 0},
    "three providers, a stage price": {"providers": 3, "stage_cost": 120},
}


def quality(graphs: int) -> None:
    print("| setting | graphs | nodes | optimal | worst excess |\n|---|--:|--:|--:|--:|")
    for name, setting in SETTINGS.items():
        # Brute force takes 3^n steps with three providers, so few graphs get the largest sizes there.
        usual = 14 if setting["providers"] == 2 else 10
        sizes = [14 if seed % 100 == 0 else 4 + seed % (usual - 3) for seed in range(graphs)]
        problems = [random_problem(seed, size, **setting) for seed, size in enumerate(sizes)]
        excesses = [PlacementSearch(problem).best().cost / brute_force(problem) - 1 for problem in problems]
        cells = name, graphs, f"{min(sizes)} to {max(sizes)}", excesses.count(0), f"{max(excesses):.1%}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def speed(nodes: int) -> None:
    print("\n| setting | nodes | stages | processor seconds (target 10) |\n|---|--:|--:|--:|")
    for name, setting in SETTINGS.items():
        problem, start = random_problem(0, nodes, **setting), time.process_time()
        stages = len(PlacementSearch(problem).best().batches)
        print(f"| {name} | {nodes:,} | {stages:,} | {time.process_time() - start:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=200, help="for each setting; 0 skips brute force")
    parser.add_argument("--nodes", type=int, default=50_000, help="0 skips the timing")
    args = parser.parse_args()
    if args.graphs:
        quality(args.graphs)
    if args.nodes:
        speed(args.nodes)


if __name__ == "__main__":
    main()
