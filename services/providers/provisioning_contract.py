"""What a provider that creates groups must do, as tests, beside those of `contract`."""

import asyncio
from collections.abc import Collection
from typing import Protocol

import pytest

from services.providers.contract import Rig, eventually, watching
from services.providers.protocol import CreatesGroups, IsWanted, Provider, Refused


class CatalogueRig(Rig, Protocol):
    """A `Rig` for a provider that creates groups."""

    async def add_base(self, machine_types: int) -> str:
        """Add an empty base group, with `machine_types` entries in its catalogue."""

    def groups(self) -> Collection[str]:
        """Tidemark's names for all groups that exist, whoever made them."""


class ProvisioningContract:
    """The tests for a provider that creates groups. Its `rig` fixture is a `CatalogueRig`."""

    async def test_a_group_is_made_once_as_its_catalogue_said_and_can_be_deleted(
        self, rig: CatalogueRig
    ) -> None:
        base = await rig.add_base(2)
        async with rig.connect() as provider, watching(provider) as seen:
            await eventually(lambda: len(seen.groups[base].catalogue) == 2)
            promised, other = seen.groups[base].catalogue
            assert promised.origin and other.origin and promised.origin.base == base
            for _ in range(2):
                async with rig.connect() as successor:
                    await _creator(successor).create_group(promised.origin, promised.max_size, 1)
            await eventually(lambda: seen.groups.get(promised.name) == promised)
            with pytest.raises(Refused):
                await _creator(provider).create_group(other.origin, 3, 1)
            await asyncio.sleep(rig.settle_s)
            assert set(rig.groups()) == {base, promised.name}

            for _ in range(2):
                await _creator(provider).delete_group(promised.name, _answer(True))
            await eventually(lambda: set(rig.groups()) == set(seen.groups) == {base})

    async def test_a_group_stays_if_it_is_anothers_or_wanted_or_grows_at_the_last_moment(
        self, rig: CatalogueRig
    ) -> None:
        async def grow_behind_its_back(_tags: dict[str, str]) -> bool:
            await rig.set_count(made.name, 1)
            return True

        base = await rig.add_base(1)
        async with rig.connect() as provider, watching(provider) as seen:
            await eventually(lambda: seen.groups[base].catalogue)
            [made] = seen.groups[base].catalogue
            assert made.origin
            await _creator(provider).create_group(made.origin, made.max_size, 1)
            await eventually(lambda: seen.groups.get(made.name) == made)
            await asyncio.sleep(rig.settle_s)
            for group, is_wanted in (
                (base, _answer(True)),
                (made.name, _answer(False)),
                (made.name, grow_behind_its_back),
                (made.name, _answer(True)),
            ):
                with pytest.raises(Refused):
                    await _creator(provider).delete_group(group, is_wanted)
        await eventually(lambda: rig.alive(made.name))
        assert set(rig.groups()) == {base, made.name}


def _creator(provider: Provider) -> CreatesGroups:
    assert isinstance(provider, CreatesGroups)
    return provider


def _answer(answer: bool) -> IsWanted:
    async def is_wanted(_tags: dict[str, str]) -> bool:
        return answer

    return is_wanted
