import itertools

import pytest

from steelyard import RankError
from steelyard.distributed.mailbox import Mailbox
from tests.distributed.simulated import simulate

MESSAGES = [b"", b"two words", bytes(range(256)) * 40_000, b"last"]


def test_messages_of_any_size_arrive_whole_and_in_order():
    def talk(rank, group):
        mailbox = Mailbox(group, timeout=60)
        peers = [0] if rank else [1, 2]
        for peer, message in itertools.product(peers, MESSAGES):
            mailbox.send(peer, message)
        letters = []
        while len(letters) < len(peers) * len(MESSAGES):
            letters += mailbox.receive(wait=True)
        mailbox.close()
        return all([message for sender, message in letters if sender == peer] == MESSAGES for peer in peers)

    assert simulate(talk, 3) == [True] * 3


def test_a_rank_that_never_comes_is_named():
    def wait(rank, group):
        if rank == 0:
            mailbox = Mailbox(group, timeout=0.2)
            with pytest.raises(RankError, match="rank 1 did not come"):
                list(mailbox.receive(wait=True))
            mailbox.close()
        return rank

    assert simulate(wait, 2) == [0, 1]
