"""The story of GPUs that pods claim: bought from zero, packed, given back and remembered."""

from services.sandbox import gpus, manifests
from services.sandbox.demo.story import Narrator, Story
from services.sandbox.gpus import Gpus

SMALL, LARGE = Gpus(2, "small", "16Gi"), Gpus(4, "large", "80Gi")
ANY = gpus.claim_template("any-gpu")
ROOMY = gpus.claim_template("two-large-gpus", gpus.with_memory("40Gi"), count=2)
HUGE = gpus.claim_template("huge-gpu", gpus.of_model("huge"))
BY_MODEL = gpus.claim_template("small-gpu", gpus.of_model("small"))
SERVER, TRAINER, DREAMER, TUNER = (
    manifests.deployment(name, 0, cpu="100m", **gpus.claiming(template))
    for name, template in {
        "server": ANY,
        "trainer": ROOMY,
        "dreamer": HUGE,
        "tuner": BY_MODEL,
    }.items()
)


async def tell(narrator: Narrator) -> None:
    await _grow_from_zero(narrator)
    await _choose_by_selector(narrator)
    await _buy_nothing_in_vain(narrator)
    await _pack(narrator)
    await _remember(narrator)


async def _grow_from_zero(narrator: Narrator) -> None:
    sandbox = narrator.sandbox
    narrator.begin("Claims, and no GPU node")
    await sandbox.add_gpu_group("small", SMALL, SMALL.counted() | {"tidemark.dev/price": "1"})
    await sandbox.add_gpu_group("large", LARGE, LARGE.described() | {"tidemark.dev/price": "12"})
    await sandbox.create(gpus.device_class(), ANY, ROOMY, HUGE, BY_MODEL)
    await sandbox.create(SERVER, TRAINER, DREAMER, TUNER)
    narrator.say(
        "3 servers each claim a GPU. Two empty groups declare theirs: 2 small, or 4 large."
    )
    await sandbox.scale(SERVER, 3)
    await narrator.expect("All 3 run.", lambda: len(sandbox.running("server")) == 3)
    narrator.confirm(
        "Tidemark bought 2 cheap nodes, and no more while their driver was starting.",
        (sandbox.replicas("small"), sandbox.replicas("large")) == (2, 0),
    )


async def _choose_by_selector(narrator: Narrator) -> None:
    sandbox = narrator.sandbox
    narrator.begin("A selector chooses the group")
    narrator.say("4 trainers each claim 2 GPUs with at least 40 GiB.")
    await sandbox.scale(TRAINER, 4)
    await narrator.expect("All 4 run.", lambda: len(sandbox.running("trainer")) == 4)
    narrator.confirm("They got 2 large nodes.", sandbox.replicas("large") == 2)


async def _buy_nothing_in_vain(narrator: Narrator) -> None:
    sandbox = narrator.sandbox
    narrator.begin("A claim that no group meets")
    await sandbox.scale(DREAMER, 1)
    judged = "SELECT 1 FROM events WHERE kind = 'pods_judged' AND event LIKE '%huge%'"
    await narrator.expect(
        f"No node is bought for it, and `tidemark why pod` names {gpus.of_model('huge')}.",
        lambda: narrator.query(judged) and len(sandbox.machines()) == 4,
    )
    await sandbox.scale(DREAMER, 0)


async def _pack(narrator: Narrator) -> None:
    sandbox = narrator.sandbox
    narrator.begin("A node is as busy as its GPUs")
    narrator.say("The trainers finish, and one server stops. No node has much CPU in use.")
    await sandbox.scale(TRAINER, 0)
    await sandbox.scale(SERVER, 2)
    await narrator.expect(
        "One node is left, and the 2 servers have its 2 GPUs.",
        lambda: len(sandbox.machines()) == 1 and len(sandbox.running("server")) == 2,
    )


async def _remember(narrator: Narrator) -> None:
    sandbox = narrator.sandbox
    narrator.begin("The log remembers")
    await sandbox.scale(SERVER, 0)
    await narrator.expect("The work ends, and no machine is left.", lambda: not sandbox.machines())
    narrator.say("A tuner selects by model, which the small group never declared.")
    await sandbox.scale(TUNER, 1)
    await narrator.expect(
        "Its nodes once published it, so the group grew and the tuner runs.",
        lambda: len(sandbox.running("tuner")) == sandbox.replicas("small") == 1,
    )


STORY = Story(
    flags=(
        "--scale-down-unneeded-time=4s",
        "--scale-down-delay-after-add=0s",
        "--node-delete-delay-after-taint=1s",
    ),
    tell=tell,
)
