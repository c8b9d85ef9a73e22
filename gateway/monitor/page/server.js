// Calls to the server, with the token if one was typed in. It is kept until the tab closes.

const TOKEN = "layerline-token";

export class Refusal extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const useToken = (token) => sessionStorage.setItem(TOKEN, token);

export async function ask(path, query, options = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const answer = await fetch(`monitor/${path}?${new URLSearchParams(query)}`, {
    headers,
    ...options,
  });
  if (answer.ok) return answer.json();
  const body = await answer.json().catch(() => ({}));
  throw new Refusal(answer.status, body.error ?? `the server answered ${answer.status}.`);
}
