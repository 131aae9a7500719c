"""A molecular dynamics run. It is chaotic, so one wrong bit in a message shows in its energies."""

from mpi.jobs import Job
from setting import Setting, expect

STEPS = 200
MELT = f"""
units lj
lattice fcc 0.85
region box block 0 8 0 8 0 8
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 2.5 1234 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
neigh_modify every 5 delay 0 check no
fix motion all nve
thermo 20
thermo_style custom step pe ke etotal press
thermo_modify format float %.17g
run {STEPS}
"""
COMMAND = ["lmp", "-in", "melt", "-log", "none"]


def energies(job: Job) -> list[list[float]]:
    job.finish()
    table = job.output.partition("Press")[2].partition("Loop time")[0]
    rows = [list(map(float, line.split())) for line in table.strip().splitlines()]
    expect(job, rows and rows[-1][0] == STEPS, "reach its last step")
    return rows


def has_the_same_energies(setting: Setting) -> None:
    own = setting.plain("--mca", "pml", "ob1", "--mca", "btl", "vader,self", *COMMAND)
    with own.start({"melt": MELT}) as job:
        expected = energies(job)
    with setting.start(*COMMAND, files={"melt": MELT}) as job:
        expect(job, energies(job) == expected, f"give exactly {expected}")
        setting.expect_traffic(job, 10_000 * STEPS)
