// Where the numbers come from: the file itself, or the server.

function bytesOf(base64) {
  const binary = atob(base64);
  return new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
}

/** Python sends an array as its shape and its bytes. Here it is nested lists of numbers. */
function revived(_, value) {
  if (typeof value?.float32 !== "string") return value;
  return nested(new Float32Array(bytesOf(value.float32).buffer), value.shape);
}

function nested(flat, [count, ...rest]) {
  if (!rest.length) return Array.from(flat);
  const size = flat.length / count;
  return Array.from({ length: count }, (_, i) =>
    nested(flat.subarray(i * size, (i + 1) * size), rest),
  );
}

export const page = JSON.parse(document.getElementById("data").textContent);

export const isServed = page.answers === null;

/** A function that answers questions about this sentence, such as "backward/3". */
export function asking(sentence, target) {
  if (!isServed) {
    const stored = unpacked(page.answers);
    return async (view) => (await stored)[view];
  }
  const answers = new Map();
  return (view) => {
    if (!answers.has(view)) {
      answers.set(view, fetched({ sentence, target, view }));
      answers.get(view).catch(() => answers.delete(view)); // so that it can be tried again
    }
    return answers.get(view);
  };
}

async function unpacked(base64) {
  const json = new Blob([bytesOf(base64)]).stream().pipeThrough(new DecompressionStream("gzip"));
  return JSON.parse(await new Response(json).text(), revived);
}

async function fetched(question) {
  for (const name of ["sentence", "target"]) {
    const [count, most] = [[...question[name]].length, page.most_characters];
    if (count > most)
      throw Error(`The ${name} has ${count} characters, but explore takes ${most}.`);
  }
  const headers = { "Content-Type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(question) };
  const response = await fetch("data", request).catch(() => {
    throw Error("The server does not answer. Start minitransformer explore again.");
  });
  const answer = JSON.parse(await response.text(), revived);
  if (!response.ok) throw Error(answer.error);
  return answer;
}
