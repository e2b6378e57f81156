from inference.labellers import arithmetic, consensus, judge, rollouts

LABELLERS = {
    "arithmetic": arithmetic.LABELLER,
    "rollouts": rollouts.LABELLER,
    "judge": judge.LABELLER,
    "consensus": consensus.LABELLER,
}
