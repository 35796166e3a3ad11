// Classes that are paths, such as "card > lost", one level at a time.

const SEPARATOR = " > ";

export const joined = (levels) => levels.join(SEPARATOR);

/** Whether a class is this path, or lies below it. Every class lies below the empty path. */
export const isWithin = (name, path) => !path || name === path || name.startsWith(path + SEPARATOR);

/** What a class's name adds to a path that it lies below. */
export const rest = (name, path) => (path ? name.slice(path.length + SEPARATOR.length) : name);

/** The path one level up. */
export const parent = (path) => joined(path.split(SEPARATOR).slice(0, -1));

export const depth = (path) => (path ? path.split(SEPARATOR).length : 0);

export const below = (path, name) => (path ? joined([path, name]) : name);

/** What can be picked next: a branch where several classes go on, and else the one class. */
export function nextSteps(classes, path) {
  const byStep = new Map();
  for (const known of classes) {
    if (known.name === path || !isWithin(known.name, path)) continue;
    const [level] = rest(known.name, path).split(SEPARATOR);
    const step = below(path, level);
    byStep.set(step, [...(byStep.get(step) ?? []), known]);
  }

  return [...byStep].map(([step, within]) => {
    if (within.length === 1) return within[0];
    const names = within.map(({ name }) => rest(name, step)).filter(Boolean);
    return { name: step, description: names.join(", "), isBranch: true };
  });
}
