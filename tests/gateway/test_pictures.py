"""The memory that clients' pictures may take while they are decoded."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from layerline.errors import FrameError
from layerline.gateway.classify import PixelBudget
from support.gateway import png
from support.processes import PATIENCE_S


def test_a_picture_waits_until_those_being_decoded_leave_it_room():
    budget, large, small = PixelBudget(300), png(0, (16, 16)), png(0, (4, 4))

    def decode(picture):
        with budget.room_for(picture):
            pass

    with ThreadPoolExecutor(1) as pool:
        with budget.room_for(large):
            pool.submit(decode, small).result(PATIENCE_S)
            second = pool.submit(decode, large)
            assert not wait([second], 0.2).done
        second.result(PATIENCE_S)


def test_a_picture_that_fails_gives_its_room_back():
    budget = PixelBudget(256)
    with pytest.raises(FrameError, match="more than 256 pixels"), budget.room_for(png(0, (16, 17))):
        pass
    for _ in range(2):
        with pytest.raises(FrameError, match="damaged"), budget.room_for(png(0)):
            raise FrameError("damaged")
