import pytest

from events.devices import Device, Version
from events.reasons import DeviceCause
from services.scheduling.devices.selectors import CelSelector, Failure
from tests.unit.claims import DRIVER, where

DEVICE = Device(
    "gpu-0",
    {"model": "a100", "cores": 8, "mig": True, "cuda": Version("12.4.1+x"), "pci.io/root": "r1"},
    {"memory": 80 * 2**30 * 1000},
)
MEMORY = f"device.capacity['{DRIVER}'].memory"
TEN = "[0,1,2,3,4,5,6,7,8,9]"


def answer(expression):
    selector = CelSelector(where(expression))
    return selector.failure or selector.matches(DRIVER, DEVICE)


TRUE = [
    f"device.driver == '{DRIVER}' && !device.allowMultipleAllocations",
    "it.model in ['a100', 'h100'] && it.cores > 7.5 && it.mig",
    "it.model.matches('^a1') && it.model.upperAscii() == 'A100'",
    "device.attributes['pci.io'].root == 'r1' && device.attributes[device.driver]['cores'] == 8",
    "!has(device.attributes['other.io'].model) && !has(device.capacity.other.memory)",
    "!('other.io' in device.attributes) && 'pci.io' in device.attributes",
    "!('other.io' in device.attributes && device.attributes['other.io'].model == 'x')",
    "size(device.attributes) == 2 && device.attributes.all(domain, domain != 'other.io')",
    "it.?absent.orValue(3) == 3 && device.attributes['other.io'].?model.orValue('') == ''",
    "cel.bind(all, device.attributes, !has(all['other.io'].model))",
    "it.absent == 1 || true",
    "'device.attributes[' == 'device.' + 'attributes[' // it's a comment",
    f"{MEMORY} == quantity('81920Mi') && {MEMORY} != quantity('80G')",
    f"{MEMORY}.compareTo(quantity('80Gi')) == 0 && {MEMORY}.isGreaterThan(quantity('9e9'))",
    f"{MEMORY}.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
    "!quantity('1500m').isInteger() && quantity('1500m').asApproximateFloat() == 1.5",
    "sign(quantity('-1k')) == -1 && isQuantity('1Ki') && !isQuantity('1KB') && !isQuantity(' 1')",
    "it.cuda == semver('12.4.1') && it.cuda.isLessThan(semver('12.10.0'))",
    "it.cuda.major() == 12 && it.cuda.minor() == 4 && it.cuda.patch() == 1",
    "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))",
    "semver('1.0.0-9').isLessThan(semver('1.0.0-a')) && it.cuda.isGreaterThan(semver('12.4.1-z'))",
    "semver('v01.2', true) == semver('1.2.0') && !isSemver('1.2') && !isSemver('1.2-a', true)",
    "sets.contains(['a100', 'b'], [it.model]) && !sets.intersects([1], [2])",
    "cel.bind(a, it.cores, cel.bind(b, a + a, " + " && ".join(["a < b"] * 30) + "))",
    "sets.equivalent([1, 1], [1]) && [1, 2].isSorted() && [it.cores, 2].sum() == 10",
    "[it.cores, 2].min() == 2 && ['a', it.model].max() == 'a100'",
]


@pytest.mark.parametrize("expression", TRUE)
def test_a_selector_means_what_it_does_to_kubernetes(expression):
    assert answer(expression) is True
    assert answer(f"!({expression}\n)") is False


@pytest.mark.parametrize(
    ("expression", "cause", "detail"),
    [
        ("it.absent == 1", DeviceCause.NO_ATTRIBUTE, "absent"),
        ("device.attributes['other.io'].model == 'x'", DeviceCause.NO_ATTRIBUTE, "model"),
        ("it.model", DeviceCause.SELECTOR_FAILS, ""),
        ("it.model > 1", DeviceCause.SELECTOR_FAILS, ""),
        ("it.cores / 0 == 1", DeviceCause.SELECTOR_FAILS, ""),
        ("it.cuda.compareTo(quantity('1')) > 0", DeviceCause.SELECTOR_FAILS, ""),
        ("quantity('lots').isInteger()", DeviceCause.SELECTOR_FAILS, ""),
        ("it.?model", DeviceCause.SELECTOR_FAILS, ""),
        ("isURL(it.model)", DeviceCause.UNSUPPORTED, "isURL"),
        ("it.model ==", DeviceCause.UNSUPPORTED, ""),
        ("(" * 500 + "true" + ")" * 500, DeviceCause.UNSUPPORTED, ""),
        ("'\\" * 3000, DeviceCause.UNSUPPORTED, ""),
        ("true" + " " * 10_240, DeviceCause.TOO_COSTLY, ""),
        (f"{TEN}.all(a, {TEN}.all(b, {TEN}.all(c, a + b > c)))", DeviceCause.TOO_COSTLY, ""),
        ("[1]" + ".map(x, {x: x})" * 14 + " == []", DeviceCause.TOO_COSTLY, ""),
        (
            "cel.bind(a, 'a', " + "cel.bind(a, a + a, " * 14 + "a == ''" + ")" * 15,
            DeviceCause.TOO_COSTLY,
            "",
        ),
        ("size(lists.range(999999)) > 0", DeviceCause.TOO_COSTLY, ""),
    ],
    ids=lambda each: each[:30],
)
def test_a_selector_that_gives_no_answer_says_why(expression, cause, detail):
    assert answer(expression) == Failure(cause, detail)
