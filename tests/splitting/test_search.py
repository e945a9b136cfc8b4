"""The planner's search, held against brute force on seeded random problems."""

import itertools
import random

import pytest

from onnx_partition.cost.flow import SINK, SOURCE, Network
from onnx_partition.splitting.solver.schedule import schedule
from onnx_partition.splitting.solver.search import PlacementSearch, solve
from tools.benchmarks.random_problems import brute_force, fewest_stages, plain_cost, random_problem


def any_placement(problem, seed):
    rng = random.Random(seed)
    return problem.nearest(rng.choice(problem.providers) for _ in problem.tasks)


@pytest.mark.parametrize("scale", [1, 10**9], ids=["small costs", "costs past 32 bits"])
def test_two_providers_with_free_stages_are_optimal(scale):
    for seed in range(22):
        problem = random_problem(seed, 4 + seed % 11, scale=scale)
        search = PlacementSearch(problem)
        assert search.best().cost == search.bound == brute_force(problem), seed


@pytest.mark.parametrize(("providers", "stage_cost", "most"), [(2, 120, 14), (3, 0, 9), (3, 120, 9)])
def test_a_stage_price_or_a_third_provider_stays_within_five_percent(providers, stage_cost, most):
    for seed in range(12):
        problem = random_problem(seed, most - seed % 6, providers, stage_cost)
        best = brute_force(problem)
        assert best <= PlacementSearch(problem).best().cost <= 1.05 * best, seed


def test_a_large_plan_lies_between_the_bound_and_the_placements_it_started_from():
    for seed in range(3):
        problem = random_problem(seed, 150, stage_cost=200)
        greedy, cpu = (problem.nearest([provider] * 150) for provider in (1, 0))
        search = PlacementSearch(problem, [greedy])
        cost = search.best().cost
        assert search.bound < cost < min(solve(problem, greedy).cost, solve(problem, cpu).cost)


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_a_stage_limit_gives_the_best_plan_within_it(limit):
    for seed in range(8):
        problem = random_problem(seed, 10, stage_cost=10)
        best = PlacementSearch(problem, max_stages=limit).best()
        assert len(best.batches) <= limit
        assert best.cost == brute_force(problem, limit), seed


def test_a_large_plan_uses_the_stages_it_is_allowed():
    problem = random_problem(0, 200, stage_cost=10)
    assert len(PlacementSearch(problem).best().batches) > 20
    best = PlacementSearch(problem, max_stages=9).best()
    assert 1 < len(best.batches) <= 9


@pytest.mark.parametrize("providers", [2, 3])
def test_any_placement_gets_its_true_cost_and_the_fewest_stages(providers):
    for seed in range(60):
        problem = random_problem(seed, 14, providers, stage_cost=1)
        placement = any_placement(problem, seed)
        batches = schedule(problem, placement)
        assert problem.cost(placement) == plain_cost(problem, placement)
        assert len(batches) == fewest_stages(problem, placement), seed
        made = {0, 1}
        for task in (problem.tasks[index] for batch in batches for index in batch.tasks):
            assert made.issuperset(task.inputs)
            made.update(task.outputs)
        assert len(made) == len(problem.tensors)


def test_both_solvers_find_the_same_cut(monkeypatch):
    for seed in range(60):
        rng = random.Random(seed)
        network = Network(size=rng.randrange(3, 80))
        for _ in range(3 * network.size):  # Small capacities make many cuts equally cheap.
            tail, head = (rng.choice([end, *[rng.randrange(network.size)] * 3]) for end in (SOURCE, SINK))
            network.add_edge(tail, head, rng.randrange(4))
        monkeypatch.setattr(Network, "python_budget", 10**9)
        by_python = network.source_side()
        assert Network.python_budget < 10**9
        monkeypatch.setattr(Network, "python_budget", 0)
        assert network.source_side() == by_python, seed


def test_a_cut_that_runs_over_its_budget_is_finished_by_scipy(monkeypatch):
    network = Network(size=202)
    for vertex in range(2, 201):  # Each round fills only one of the edges from the source.
        network.add_edge(vertex, vertex + 1, 1000)
        network.add_edge(SOURCE, vertex, 1)
    network.add_edge(201, SINK, 150)
    monkeypatch.setattr(Network, "python_budget", 15_000)
    assert network.source_side() == [vertex != SINK for vertex in range(202)]
    assert Network.python_budget <= 0


@pytest.mark.parametrize("budget", [10**9, 0], ids=["python", "scipy"])
def test_the_cut_is_exact_when_capacities_differ_by_many_orders(monkeypatch, budget):
    monkeypatch.setattr(Network, "python_budget", budget)
    for seed in range(20):
        rng, network = random.Random(seed), Network(size=8)
        for _ in range(24):
            network.add_edge(
                rng.randrange(8), rng.randrange(8), rng.choice([0, 10**13]) + rng.randrange(1, 9)
            )
        edges = list(zip(network.tails, network.heads, network.capacities, strict=True))

        def cost(side, edges=edges):
            return sum(capacity for tail, head, capacity in edges if side[tail] and not side[head])

        side = network.source_side()
        assert side[SOURCE] and not side[SINK]
        assert cost(side) == min(cost((True, False, *rest)) for rest in itertools.product([0, 1], repeat=6))
