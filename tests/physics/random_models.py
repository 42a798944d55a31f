"""Seeded random MJCF models, over the features that `fused` is meant to reproduce.

Each is a few bodies in a heap on the floor, with as many features as fit.
`python -m tests.physics.random_models` writes their features to `jaxrl/physics/verified.txt`.
"""

import itertools
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from jaxrl.physics import features, mjlog
from tests.physics import pair_models

SEEDS = range(30)
INTEGRATORS = ("Euler", "implicitfast", "RK4", "implicitfast", "Euler")
FLAGS = (
    "actuation", "clampctrl", "constraint", "contact", "damper", "equality", "eulerdamp",
    "filterparent", "frictionloss", "gravity", "limit", "refsafe", "sensor", "spring",
)  # fmt: skip
IDLE_FLAGS = ("autoreset", "island", "midphase", "multiccd", "warmstart")
SIZES = {"sphere": 1, "capsule": 2, "ellipsoid": 3, "box": 3, "cylinder": 2}
FRAMES = ("body", "xbody", "geom", "site", "camera")
CONTACT_DATA = ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel")


class Builder:
    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.root = ElementTree.Element("mujoco")
        self.named = {}  # tags to elements
        self.wraps_geoms = seed % 4 == 3

    def add(self, parent, tag, named=True, **attributes):
        """A new element, without the attributes that are None."""
        if isinstance(parent, str):
            parent = ElementTree.SubElement(self.root, parent)
        given = {k: " ".join(map(str, np.ravel(x))) for k, x in attributes.items() if x is not None}
        element = ElementTree.SubElement(parent, tag, given)
        if named:
            element.set("name", f"{tag}{sum(map(len, self.named.values()))}")
            self.named.setdefault(tag, []).append(element)
        return element

    def names(self, *tags, types=None):
        found = (x for tag in tags for x in self.named.get(tag, ()))
        return [x.get("name") for x in found if not types or x.get("type") in types]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def two(self, options):
        return self.rng.permutation(options)[:2]

    def maybe(self, value, chance=0.4):
        return value if self.rng.random() < chance else None

    def between(self, low, high, size=None):
        return np.round(self.rng.uniform(low, high, size), 4)

    def span(self, size):
        return self.between(0.3, 1, 2) * [-size, size]

    def pose(self, reach):
        return {"pos": self.between(-reach, reach, 3), "quat": self.between(-1, 1, 4)}

    def softness(self, suffix=""):
        solref = self.pick([self.between([0.002, 0.5], [0.05, 1.5]), -self.between(20, [3000, 90])])
        solimp = self.between([0, 0.8, 0.001, 0.1, 1], [0.8, 0.99, 0.1, 0.9, 4])
        solimp[1] = self.maybe(1, 0.05) or solimp[1]
        return {f"solref{suffix}": self.maybe(solref), f"solimp{suffix}": self.maybe(solimp)}

    def limit(self, size):
        bounds = {"range": self.maybe(self.span(size), 0.6), "margin": self.maybe(0.02)}
        return bounds | self.softness("limit")

    def passive(self):
        sizes = {"stiffness": 20, "damping": 2, "frictionloss": 1}
        return {k: self.maybe(self.between(0, x)) for k, x in sizes.items()} | self.softness(
            "friction"
        )

    def options(self):
        integrator = INTEGRATORS[self.seed % len(INTEGRATORS)]
        fluid = {"density": 500, "viscosity": 0.2, "wind": self.between(-1, 1, 3)}
        option = self.add(
            self.root,
            "option",
            False,
            integrator=integrator,
            timestep=self.pick([0.002, 0.005]),
            cone=("pyramidal", "elliptic")[self.seed // 2 % 2],
            impratio=self.maybe(self.pick([0.5, 3, 10]), 0.3),
            gravity=self.maybe([1, -2, -8]),
            magnetic=self.maybe([0.2, 0.1, -0.4]),
            jacobian=self.maybe(self.pick(["dense", "sparse"])),
            fricmix=self.maybe(self.pick(["min", "geometric"])),
            solmix=self.maybe("series", 0.3),
            iterations=self.maybe(200),
            ls_iterations=self.maybe(100),
            tolerance=self.maybe(1e-12, 0.9),
            **{k: self.maybe(x, 0.3) for k, x in fluid.items() if integrator != "implicitfast"},
        )
        flags = {name: self.maybe("disable", 0.15) for name in IDLE_FLAGS}
        flags |= {name: self.maybe("enable", 0.2) for name in ("energy", "fwdinv")}
        if self.seed % 5 == 4:  # the solver stops early
            option.attrib |= {"iterations": str(1 + self.seed % 3), "ls_iterations": "4"}
            flags["island"] = "disable"
        if self.seed % 2:
            flags[FLAGS[self.seed // 2 % len(FLAGS)]] = "disable"
        self.add(option, "flag", False, **flags)
        self.add(self.root, "compiler", False, angle="radian")

    def geom(self, body, kind, **attributes):
        # C MuJoCo's search is not exact enough for a heap. `pair_models` has the pairs that use it.
        masks = {"plane": (0, 7), "sphere": (1, 5), "capsule": (1, 1), "ellipsoid": (2, 0)}
        contype, conaffinity = (masks | {"cylinder": (4, 0), "box": (1, 0)})[kind]
        friction = self.between([0.2, 0.001, 0.001], [1.5, 0.05, 0.02])
        friction[0] = self.pick([0, 0.001, 0.02]) if self.maybe(True, 0.1) else friction[0]
        defaults = {
            "size": self.between(0.05, 0.13, SIZES.get(kind, 3)),
            "friction": self.maybe(friction, 0.7),
            "condim": self.pick([1, 3, 3, 3, 4, 6]),
            "priority": self.maybe(1, 0.2),
            "margin": self.maybe(0.01, 0.2),
            "contype": contype,
            "conaffinity": conaffinity,
        }
        self.add(
            body, "geom", type=kind, **defaults | self.softness() | self.pose(0.08) | attributes
        )

    def furnish(self, body, **placed):
        shape, zone = self.pick(["sphere", "capsule"] * 3 + list(SIZES)), self.pick(list(SIZES))
        self.geom(body, shape, **placed)
        self.add(body, "site", type=zone, size=self.between(0.1, 0.25, 3), **self.pose(0.1))
        self.add(body, "camera", resolution=[64, 48], **self.pose(0.1))

    def joint(self, body, kind, **given):
        settings = self.passive() | {
            "armature": self.maybe(0.02),
            "actuatorgravcomp": self.maybe("true"),
        }
        if kind == "ball":
            settings |= self.limit(1) | {"range": self.maybe([0, 0.5], 0.6)}
        elif kind != "free":
            settings |= self.limit(0.5 if kind == "hinge" else 0.1)
            settings |= {
                "axis": self.between(-1, 1, 3),
                "actuatorfrcrange": self.maybe(self.span(3)),
            }
            settings |= {"ref": self.maybe(0.03), "springref": self.maybe(-0.1)}
        if kind != "free":
            settings["pos"] = self.maybe(self.between(-0.05, 0.05, 3))
        self.add(body, "joint", type=kind, **settings | given)

    def bodies(self):
        world = self.add(self.root, "worldbody", False)
        self.geom(world, "plane", pos=[0, 0, -0.1], quat=[1, *self.between(-0.1, 0.1, 3)])
        self.add("asset", "mesh", False, name="ornament", vertex=np.eye(4, 3) / 10)
        self.add(world, "geom", False, type="mesh", mesh="ornament", contype=0, conaffinity=0)
        self.add(world, "site", pos=[0.1, 0, 0.4])
        parents = [world]
        if self.maybe(True):
            parents.append(self.add(world, "body", mocap=self.maybe("true", 0.7), **self.pose(0.1)))
            self.furnish(parents[-1])
        for i in range(3 - (self.seed % 3 == 0)):
            parent = self.pick(parents[-2:])
            body = self.add(parent, "body", gravcomp=self.maybe(0.7, 0.3), **self.pose(0.12))
            joints = [
                ["hinge"],
                ["slide", "hinge"],
                ["hinge", "hinge"],
                ["ball"],
                ["slide", "ball"],
            ]
            joints += [["free"]] * 4 * (parent is world) + [[]] * (i == 1)
            for kind in self.pick(joints) if i else ["slide", "hinge"]:
                self.joint(body, kind)
            self.furnish(body)
            if self.maybe(True, 0.2):
                moments = self.between(0.01, 0.02, 3)
                self.add(body, "inertial", False, mass=2, diaginertia=moments, **self.pose(0.05))
            parents += [body, world] if self.maybe(True) else [body]
        if self.seed % 3 == 0:  # MuJoCo takes short cuts for a body that is centred on its joint
            body = self.add(world, "body", **self.pose(0.12))
            kind = ("free", "slide", "ball", "hinge")[self.seed // 3 % 4]
            self.joint(body, kind, pos=None, axis=None)
            ghost = {} if kind in ("free", "slide") else {"contype": 0, "conaffinity": 0}
            self.furnish(body, pos=None, quat=None, **ghost)

    def contacts(self):
        if self.maybe(True, 0.3):
            body1, body2 = self.two(self.names("body"))
            self.add("contact", "exclude", body1=body1, body2=body2)
        is_round = self.named["geom"][-1].get("type") in ("sphere", "capsule")
        others = self.names("geom", types=("plane", "sphere", "capsule"))[:-1]
        if self.maybe(True, 0.6) and is_round and self.seed % 3:
            self.add(
                "contact",
                "pair",
                geom1=self.names("geom")[-1],
                geom2=self.pick(others),
                condim=self.pick([1, 3, 4, 6]),
                friction=self.between(0, [1, 1, 0.05, 0.02, 0.02]),
                margin=self.maybe(0.02),
                solreffriction=self.maybe([0.05, 1]),
                **self.softness(),
            )

    def tendon(self, tag, **attributes):
        limits = self.maybe(self.span(2))
        settings = {
            "actuatorfrcrange": limits,
            "actuatorfrclimited": str(limits is not None).lower(),
        }
        return self.add("tendon", tag, **self.passive() | self.limit(0.3) | settings | attributes)

    def tendons(self):
        fixed = self.tendon(
            "fixed", armature=self.maybe(0.02), springlength=self.maybe(self.span(0.1))
        )
        for joint in self.two(self.names("joint", types=("hinge", "slide"))):
            self.add(fixed, "joint", False, joint=joint, coef=self.between(-1, 1))
        spatial = self.tendon(
            "spatial",
            range=self.maybe([0.15, 0.4]),
            springlength=self.maybe([self.pick([0, 0.1]), 0.2]),
            armature=self.maybe(0.1) if self.seed % 4 == 1 else None,
        )
        for branch in range(self.pick([1, 1, 2])):
            if branch:
                self.add(spatial, "pulley", False, divisor=2)
            first, second = self.two(self.names("site"))
            self.add(spatial, "site", False, site=first)
            if self.wraps_geoms and (geoms := self.names("geom", types=("sphere", "cylinder"))):
                self.add(spatial, "geom", False, geom=self.pick(geoms))
            self.add(spatial, "site", False, site=second)

    def equalities(self):
        def common():
            return self.softness() | {"active": self.maybe("false", 0.15)}

        last = -2 if self.seed % 3 == 0 else -1  # a centred body may be unable to give way
        for tag in ("connect", "weld"):
            ends = self.names("body")[last], self.maybe(self.names("body")[last - 1], 0.7)
            by_body = {"body1": ends[0], "body2": ends[1], "anchor": self.between(-0.1, 0.1, 3)}
            by_site = {
                "site1": self.names("site")[last],
                "site2": self.pick(self.names("site")[:last]),
            }
            if tag == "weld":
                by_body["relpose"] = self.maybe([0.1, 0, 0, 0.6, 0, 0.8, 0])
            if self.maybe(True, 0.2):
                scale = self.maybe(0.3) if tag == "weld" else None
                self.add(
                    "equality",
                    tag,
                    False,
                    torquescale=scale,
                    **self.pick([by_body, by_site]),
                    **common(),
                )
        coupled = {
            "joint": self.names("joint", types=("hinge", "slide")),
            "tendon": self.names("fixed", "spatial"),
        }
        for tag, names in coupled.items():
            first, second = self.two(names)
            if self.maybe(True, 0.25):
                ends = {f"{tag}1": first, f"{tag}2": self.maybe(second, 0.7)}
                self.add(
                    "equality", tag, False, polycoef=self.between(-0.3, 0.3, 5), **ends, **common()
                )

    def actuator(self):
        site, other = self.two(self.names("site"))
        target = self.pick(
            [
                {"joint": self.pick(self.names("joint"))},
                {"joint": self.pick(self.names("joint"))},
                {"jointinparent": self.pick(self.names("joint"))},
                {"tendon": self.pick(self.names("fixed", "spatial"))},
                {"site": site, "refsite": self.maybe(other)},
            ]
        )
        common = target | {
            "gear": self.between(-1.5, 1.5, 6),
            "forcerange": self.maybe(self.span(3)),
        }
        common["ctrlrange"] = self.maybe(self.span(1), 0.6)
        affine = {
            "gaintype": self.pick(["fixed", "affine"]),
            "gainprm": self.between(-2, 2, 3) * [1, 1, 0.1],
            "biastype": self.pick(["none", "affine"]),
            "biasprm": self.between(-2, 0, 3),
        }
        state = {"dyntype": self.pick(["integrator", "filter", "filterexact"]), "dynprm": 0.03}
        tag, settings = self.pick(
            [
                ("motor", {}),
                ("position", {"kp": 10, "kv": 1, "timeconst": self.maybe(0.03)}),
                ("velocity", {"kv": 1}),
                ("intvelocity", {"kp": 10, "actrange": [-0.5, 0.5]}),
                ("damper", {"kv": 1, "ctrlrange": [0, 0.5]}),
                ("general", affine),
                ("general", affine | state | {"actrange": self.maybe(self.span(1))}),
                (
                    "muscle",
                    {
                        "lengthrange": [-0.5, 0.5],
                        "force": self.maybe(5, 0.7),
                        "scale": 20,
                        "tausmooth": self.maybe(0.2),
                    },
                ),
            ]
        )
        if tag == "muscle" and "site" in target:
            tag, settings = "motor", {}
        self.named.setdefault("actuator", []).append(self.add("actuator", tag, **common | settings))

    def sensor(self, tag, **attributes):
        cutoff = None if tag.endswith(("quat", "axis", "contact")) else self.maybe(2, 0.1)
        self.add("sensor", tag, False, cutoff=cutoff, **attributes)

    def frame(self, prefix):
        kind = self.pick(FRAMES)
        return {f"{prefix}type": kind, f"{prefix}name": self.pick(self.names(kind.lstrip("x")))}

    def contact_sensor(self):
        kinds = {"geom": "geom", "body": "body", "subtree": "body"}
        sides = [
            [{}, *({f"{k}{i}": self.pick(self.names(x))} for k, x in kinds.items())] for i in "12"
        ]
        sides[0] += [{"site": self.pick(self.names("site"))}] * 2
        reduce = self.pick(["none", "mindist", "maxforce", "netforce"])
        data = [
            x for x in CONTACT_DATA[: 7 if reduce == "netforce" else 9] if self.maybe(True, 0.6)
        ]
        match = self.pick(sides[0]) | self.pick([*sides[1], {}, {}])
        self.sensor("contact", reduce=reduce, num=self.pick([1, 3]), data=data or None, **match)

    def sensors(self):
        scalar, ball = (self.names("joint", types=x) for x in (("hinge", "slide"), ("ball",)))
        forces = " force torque" * (self.seed % 2 == 0)
        groups = [
            ("site", self.names("site"), "accelerometer velocimeter gyro magnetometer" + forces),
            ("site", self.names("site")[1:], "touch touch"),
            ("joint", scalar, "jointpos jointvel jointactuatorfrc"),
            ("joint", ball, "ballquat ballangvel"),
            ("tendon", self.names("fixed", "spatial"), "tendonpos tendonvel tendonactuatorfrc"),
            ("actuator", self.names("actuator"), "actuatorpos actuatorvel actuatorfrc"),
            ("body", self.names("body"), "subtreecom subtreelinvel subtreeangmom"),
        ]
        for attribute, names, tags in groups:
            for tag in tags.split() * bool(names):
                self.sensor(tag, **{attribute: self.pick(names)})
        for tag in (
            "pos",
            "quat",
            "xaxis",
            "yaxis",
            "zaxis",
            "linvel",
            "angvel",
            "linacc",
            "angacc",
        ):
            reference = None if "acc" in tag else self.maybe(self.frame("ref"))
            self.sensor(f"frame{tag}", **self.frame("obj"), **reference or {})
        self.sensor("clock")
        for _ in range(3):
            self.contact_sensor()


def xml(seed):
    builder = Builder(seed)
    builder.options()
    builder.bodies()
    builder.contacts()
    builder.tendons()
    builder.equalities()
    for _ in range(4):
        builder.actuator()
    builder.sensors()
    ElementTree.indent(builder.root)
    return ElementTree.tostring(builder.root, "unicode")


def model(seed):
    with mjlog.muted("file"):
        return mujoco.MjModel.from_xml_string(xml(seed))


def states(model, count=48):
    """Arrays with a row for each state: random ones, and those that C MuJoCo reaches from them."""
    rng, data, rows = np.random.default_rng(0), mujoco.MjData(model), []
    scales = {"qvel": 1, "act": 0.5, "ctrl": 1, "qfrc_applied": 0.3, "xfrc_applied": 0.3}
    for steps in itertools.islice(itertools.cycle([0, 3, 30]), count):
        mujoco.mj_resetData(model, data)
        mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv), rng.uniform(0, 0.3))
        for name, scale in scales.items():
            setattr(data, name, scale * rng.normal(size=getattr(data, name).shape))
        data.mocap_pos += 0.05 * rng.normal(size=data.mocap_pos.shape)
        data.mocap_quat += 0.3 * rng.normal(size=data.mocap_quat.shape)
        for _ in range(steps):
            if np.abs(data.qvel).max() < 20:  # some models are unstable
                mujoco.mj_step(model, data)
        names = (*scales, "time", "qpos", "qacc_warmstart", "mocap_pos", "mocap_quat")
        rows.append({name: np.float32(getattr(data, name)) for name in names})
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def covered():
    models = (*map(model, SEEDS), *map(pair_models.model, pair_models.PAIRS))
    return set().union(*map(features.used, models))


if __name__ == "__main__":
    Path(features.__file__).with_name("verified.txt").write_text(
        "\n".join([*sorted(covered()), ""])
    )
