// Requests to the server.

import { Refusal } from "./state.js";

const BUSY_MILLISECONDS = 1000;

export class Unreachable extends Error {}
export class Forgotten extends Error {}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function request(route, options = {}) {
  const response = await fetch(route, options).catch((error) => {
    throw options.signal?.aborted ? error : new Unreachable("The server does not answer. Is ssd-deploy serve running?");
  });
  if (response.ok) return response;
  if (response.status === 503) return pause(BUSY_MILLISECONDS).then(() => request(route, options));
  const { detail } = await response.json().catch(() => ({}));
  const reason = typeof detail === "string" ? detail : `the server answered ${response.status}.`;
  const Kind = { 400: Refusal, 404: Forgotten, 413: Refusal }[response.status] ?? Error;
  throw new Kind(reason[0].toUpperCase() + reason.slice(1));
}

export function postForm(route, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return request(route, { method: "POST", body, signal });
}

export function postJson(route, value, signal) {
  const headers = { "Content-Type": "application/json" };
  return request(route, { method: "POST", body: JSON.stringify(value), headers, signal });
}

export const json = async (response) => (await response).json();
export const blob = async (response) => (await response).blob();
export const jsonBlob = (value) => new Blob([JSON.stringify(value)], { type: "application/json" });
