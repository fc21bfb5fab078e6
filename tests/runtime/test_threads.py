import threading

from chesseval.runtime.threads import prefetched


def test_the_next_item_is_drawn_while_a_result_is_awaited_but_not_before_the_first():
    drawn, seen = [threading.Event() for _ in range(4)], []

    def items():
        for number, event in enumerate(drawn):
            event.set()
            yield number

    def work(number):
        if number < 3:
            seen.append(drawn[number + 1].wait(30 if number else 0.05))
        return number

    assert list(prefetched(work, items(), 1)) == [0, 1, 2, 3]
    assert seen == [False, True, True]
