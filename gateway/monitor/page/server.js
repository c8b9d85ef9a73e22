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

export async function call(url, options = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const answer = await fetch(url, { headers, ...options });
  if (answer.ok) return answer;
  const { error } = await answer.json().catch(() => ({}));
  throw new Refusal(answer.status, error?.message ?? error ?? `the server answered ${answer.status}.`);
}

export async function ask(path, query, options) {
  return (await call(`monitor/${path}?${new URLSearchParams(query)}`, options)).json();
}
