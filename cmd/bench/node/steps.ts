// What a run does on both sides. steps.go checks it.

export const steps = 20

/** The 200 bytes that a step of a named run gives. */
export const work = (run: string, step: number): string => `${run}/${step}`.padEnd(200, '.')
