from tests.fuzz import survive


def test_a_few_rounds_of_fuzzing_crash_nothing():
    assert sum(survive(seed) for seed in range(8)) > 100
