/** The path that the site is served under, such as "/labels", or "". Static files are under it. */
export const SITE_PATH = new URL(import.meta.url).pathname.match(/^(.*)\/static\//)[1];
