import { query } from "./place.js";

/** The server understood the question, and says what is wrong with it. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function get(url, signal) {
  let response, body;
  try {
    response = await fetch(url, { signal });
    body = await response.json();
  } catch {
    throw new Error("the server does not answer");
  }
  if (response.ok) return body;
  const refused = response.status === 400 || response.status === 404;
  throw refused ? new Refusal(body.error, response.status) : new Error(body.error);
}

export const ask = (route, params = {}, signal) => get(`api/v1/${route}${query(params)}`, signal);
