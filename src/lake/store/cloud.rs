//! From a bucket URL to a client, with the credentials that the user already has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{CredentialProvider, ObjectStore};
use tokio::sync::Mutex;

use super::{Remote, patience, wait};
use crate::{Error, Result};

/// Credentials are renewed this long before they expire, so that no request is signed with stale ones.
const RENEW_BEFORE: Duration = Duration::from_secs(300);
/// The one setting in `[storage]` that is ours and not the library's.
const RETRY_TIMEOUT: &str = "retry_timeout";

pub fn connect(url: &str, settings: &BTreeMap<String, String>) -> Result<Remote> {
    let prefix = url.splitn(4, '/').nth(3).unwrap_or_default();
    let prefix = Path::parse(prefix).map_err(|error| Error::config(error).at(url).hint("correct the URL"))?;
    let client = Arc::new(PrefixStore::new(client_of(url, settings)?, prefix));
    Ok(Remote::new(client, url).retrying_for(retry_timeout(settings)?))
}

fn retry_timeout(settings: &BTreeMap<String, String>) -> Result<Duration> {
    let Some(text) = settings.get(RETRY_TIMEOUT) else { return Ok(patience::DEFAULT_TIMEOUT) };
    humantime::parse_duration(text)
        .map_err(|error| Error::config(format!("`{RETRY_TIMEOUT}` in [storage]: {error}")).hint("write it as \"30s\""))
}

/// A client for the whole bucket that a URL is in.
pub fn client_of(url: &str, settings: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    check_settings(settings)?;
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let root = format!("{scheme}://{}", rest.split('/').next().unwrap_or_default());
    let retry = patience::retry_config(retry_timeout(settings)?);
    // One `[storage]` table serves every bucket, so each client takes the keys that it knows.
    macro_rules! configured {
        ($builder:ty) => {
            settings
                .iter()
                .fold(<$builder>::from_env().with_url(&root), |builder, (key, value)| match key.parse() {
                    Ok(key) => builder.with_config(key, value),
                    Err(_) => builder,
                })
                .with_retry(retry)
        };
    }
    let client: object_store::Result<Arc<dyn ObjectStore>> = match scheme {
        "s3" | "s3a" => with_aws_profile(configured!(AmazonS3Builder))?.build().map(|client| Arc::new(client) as _),
        "gs" => configured!(GoogleCloudStorageBuilder).build().map(|client| Arc::new(client) as _),
        "az" | "abfs" | "abfss" => configured!(MicrosoftAzureBuilder).build().map(|client| Arc::new(client) as _),
        _ => {
            return Err(Error::config(format!("`{scheme}://` is not a place for files"))
                .hint("use a path, s3://, gs://, az:// or abfss://"));
        }
    };
    client
        .map_err(|error| Error::config(error).at(url).hint("check [storage] and the environment: see docs/storage.md"))
}

fn check_settings(settings: &BTreeMap<String, String>) -> Result<()> {
    let known = |key: &str| {
        key == RETRY_TIMEOUT
            || key.parse::<AmazonS3ConfigKey>().is_ok()
            || key.parse::<AzureConfigKey>().is_ok()
            || key.parse::<GoogleConfigKey>().is_ok()
    };
    match settings.keys().find(|key| !known(key)) {
        Some(key) => {
            Err(Error::config(format!("unknown setting `{key}` in [storage]"))
                .hint("docs/storage.md lists the usual ones"))
        }
        None => Ok(()),
    }
}

/// `object_store` reads neither profiles nor single sign-on, so without explicit keys the SDK's chain is used.
fn with_aws_profile(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let has = |key| builder.get_config_value(&key).is_some_and(|value| value != "false");
    if has(AmazonS3ConfigKey::AccessKeyId) || has(AmazonS3ConfigKey::SkipSignature) {
        return Ok(builder);
    }
    let (has_region, has_endpoint) = (has(AmazonS3ConfigKey::Region), has(AmazonS3ConfigKey::Endpoint));
    let profile = wait(async { aws_config::load_from_env().await })?;
    let mut builder = builder;
    if let Some(region) = profile.region().filter(|_| !has_region) {
        builder = builder.with_region(region.as_ref());
    }
    if let Some(endpoint) = profile.endpoint_url().filter(|_| !has_endpoint) {
        builder = builder.with_endpoint(endpoint);
    }
    Ok(match profile.credentials_provider() {
        Some(chain) => builder.with_credentials(Arc::new(AwsChain { chain, held: Mutex::new(None) })),
        None => builder,
    })
}

#[derive(Debug)]
struct AwsChain {
    chain: SharedCredentialsProvider,
    held: Mutex<Option<Credentials>>,
}

#[async_trait::async_trait]
impl CredentialProvider for AwsChain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        let fresh = |held: &Credentials| held.expiry().is_none_or(|expiry| expiry > SystemTime::now() + RENEW_BEFORE);
        let credentials = match held.take().filter(fresh) {
            Some(credentials) => credentials,
            None => self.chain.provide_credentials().await.map_err(|error| object_store::Error::Generic {
                store: "S3",
                source: format!(
                    "no credentials in [storage], the environment, a profile or a workload identity: {error}"
                )
                .into(),
            })?,
        };
        let credentials = held.insert(credentials);
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}
