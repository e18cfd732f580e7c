// An OpenID provider on loopback, built on oidc-provider: node provider.mjs FOLDER CERTIFICATE KEY REDIRECT_URI
//
// It prints its issuer. FOLDER/accounts.json holds each account's claims, and is read again for every request. An
// account's `wrong` replaces claims of its ID token, or with "signature" has the token signed by an unpublished key.
import { createSign, generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const [folder, cert, key, redirect] = process.argv.slice(2);
const accounts = () => JSON.parse(readFileSync(`${folder}/accounts.json`));
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const signingKey = newKey();

const server = createServer({ cert: readFileSync(cert), key: readFileSync(key) }).listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `https://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "checkrein",
      client_secret: "client-secret",
      redirect_uris: [redirect],
      grant_types: ["authorization_code", "refresh_token"],
    },
  ],
  jwks: { keys: [signingKey.export({ format: "jwk" })] },
  cookies: { keys: ["cookie-secret"] },
  claims: { email: ["email", "email_verified", "xms_edov"], profile: ["groups", "realm"] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  findAccount: (_, sub) => accounts()[sub] && { accountId: sub, claims: () => ({ ...accounts()[sub], sub }) },
});

// The login page asks only for the account's name.
provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  const accountId = context.query.account;
  if (!accountId) {
    context.type = "html";
    context.body = '<form><input name="account" aria-label="Account"><button>Continue</button></form>';
    return;
  }
  const { params } = await provider.interactionDetails(context.req, context.res);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = accounts()[accountId]
    ? { login: { accountId }, consent: { grantId: await grant.save() } }
    : { error: "access_denied", error_description: `There is no account ${accountId}.` };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

provider.use(async (context, next) => {
  await next();
  const [header, payload] = context.body?.id_token?.split(".") ?? [];
  const claims = payload && JSON.parse(Buffer.from(payload, "base64url"));
  const wrong = claims && accounts()[claims.sub].wrong;
  if (!wrong) return;
  const changed = wrong === "signature" ? claims : { ...claims, ...wrong };
  const signed = `${header}.${Buffer.from(JSON.stringify(changed)).toString("base64url")}`;
  const signer = wrong === "signature" ? newKey() : signingKey;
  context.body.id_token = `${signed}.${createSign("RSA-SHA256").update(signed).sign(signer, "base64url")}`;
});

server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
